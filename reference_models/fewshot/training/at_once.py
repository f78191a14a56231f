"""Chooses how many tasks or episodes run together.

Dropout's masks depend on that number, so a run keeps its first choice.
"""

from collections.abc import Callable

from reference_models.devices.runtime import device, log
from reference_models.interfaces.context import Context


def chosen_at_once(context: Context, section: str, how_many_fit: Callable[[], int]) -> int:
    """Return the section's setting `at_once`.

    If the setting is 0, return the number in `run.json`. If that file has none, ask `how_many_fit`, and note its number
    in the file.
    """
    setting = getattr(context.settings, section).at_once
    if setting:
        return setting
    count = context.notes.get(_note_name(section)) or how_many_fit()
    if count > 1:
        log.info(f"{section}.at_once is {count:,}.")
    note_at_once(context, section, count)
    return count


def note_at_once(context: Context, section: str, count: int) -> None:
    """Note in `run.json` how many of the section's tasks or episodes run together on this kind of device."""
    context.note(**{_note_name(section): count})


def _note_name(section: str) -> str:
    """Return the number's name among the run's notes.

    What fits on a GPU says nothing of a CPU, so each kind of device has its own number.
    """
    return f"{section}_at_once_on_{device().type}"
