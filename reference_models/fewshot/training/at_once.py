"""How many tasks or episodes run together. Dropout's masks depend on that number, so a run keeps its first choice."""

from collections.abc import Callable

from reference_models.devices.runtime import device, log
from reference_models.interfaces.context import Context


def chosen_at_once(context: Context, section: str, how_many_fit: Callable[[], int]) -> int:
    """The section's setting `at_once`. If that is 0, the number in `run.json`; or a new one, which is noted there."""
    if setting := getattr(context.settings, section).at_once:
        return setting
    count = context.notes.get(_note_name(section)) or how_many_fit()
    if count > 1:
        log.info(f"{section}.at_once is {count:,}.")
    note_at_once(context, section, count)
    return count


def note_at_once(context: Context, section: str, count: int) -> None:
    context.note(**{_note_name(section): count})


def _note_name(section: str) -> str:
    """What fits on a GPU says nothing of a CPU, so each kind of device has its own number."""
    return f"{section}_at_once_on_{device().type}"
