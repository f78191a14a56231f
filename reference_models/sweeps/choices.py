"""Tells the user what a sweep has chosen, and warns where a choice is doubtful or would be made on the test split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core.errors import a_few, counted
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import EARLIER_CODE, NOT_CHOSEN, Record
from reference_models import own_settings
from reference_models.own_code import roles_with_new_code
from reference_models.runs.folder import replace_record, without_paths
from reference_models.sweeps.planning import VALIDATION, Plan, Run
from reference_models.sweeps.selection import Choice, is_lower_better, validation_runs

SELECTION_FILE = "selection.txt"


def choices_text(choices: Sequence[Choice]) -> str:
    """Return a table with the validation mean of every setting that was tried, in which the chosen ones are marked."""
    rows = [["Manifest", "Method", "Settings", "Runs", "Metric", "Validation", ""]]
    for choice in choices:
        search = choice.search
        row_start = [search.manifest.path.resolve().name, search.label]
        if len(search.candidates) == 1:
            rows.append([*row_start, "only one", "0", "", "", "chosen"])
            continue
        metric = f"{search.metric} ({'lowest' if is_lower_better(search.metric) else 'highest'})"
        for candidate, mean in zip(search.candidates, choice.means, strict=True):
            shown_mean = "diverged" if mean is None else f"{mean:.2f}"
            mark = "chosen" if candidate is choice.best else ""
            run_count = str(len(candidate.validation_runs))
            rows.append([*row_start, candidate.description, run_count, metric, shown_mean, mark])
    return "\n".join(aligned(rows))


def aligned(rows: list[list[str]]) -> list[str]:
    """Return the rows as lines of text, in which the columns are aligned on the left."""
    columns = zip(*rows, strict=True)
    widths = [max(map(len, column)) for column in columns]
    lines: list[str] = []
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines


def edge_warnings(choice: Choice) -> list[str]:
    """Return a sentence for each chosen number that is the largest or the smallest of those tried, unless it is 0."""
    warnings = []
    for key, best in choice.best.values.items():
        values = [candidate.values[key] for candidate in choice.search.candidates]
        if not all(map(_is_number, values)) or best == 0 or min(values) < best < max(values):
            continue
        edge, further = ("largest", "larger") if best == max(values) else ("smallest", "smaller")
        warnings.append(
            f"{choice.search.label} on {choice.search.manifest.name}: {key}={best} is the {edge} value that was "
            f"tried, so a {further} one may be better."
        )
    return warnings


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def shared_run_warnings(choices: Sequence[Choice]) -> list[str]:
    """Return a sentence for each choice that has the test runs of an earlier choice, and so gets no row of its own."""
    labels: dict[Path, str] = {}
    warnings = []
    for choice in choices:
        label = choice.search.label
        first_label = labels.setdefault(choice.best.test_runs[0].folder, label)
        if first_label != label:
            warnings.append(f"{label} has the same settings as {first_label}, whose row in the table stands for both.")
    return warnings


def mark_runs_not_chosen(choices: Sequence[Choice]) -> list[str]:
    """Mark the label of each test run that has a chosen run's method but other settings or code, and return warnings.

    Such runs remain of an earlier choice, or of a sweep without --select. A report on their folder leaves them out.
    """
    chosen_runs = [run for choice in choices for run in choice.best.test_runs]
    warnings = []
    for parent in dict.fromkeys(run.folder.parent for run in chosen_runs):
        chosen = {run.folder: run.record for run in chosen_runs if run.folder.parent == parent}
        marked = []
        for file in sorted(parent.glob(f"[!.]*/{RUN_FILE}")):
            if file.parent not in chosen and _mark_if_rival(file.parent, list(chosen.values())):
                marked.append(file.parent.name)
        if marked:
            warnings.append(
                f"{parent} also holds {counted(len(marked), 'test run')} whose settings or code are not the chosen "
                f'ones: {a_few(marked, 3)}. Tables leave them out, and their labels say "{NOT_CHOSEN}". '
                "To change a grid, or to prefer such a run, because of a test score is tuning on test."
            )
    return warnings


def _mark_if_rival(folder: Path, chosen: Sequence[Record]) -> bool:
    """Mark the run in `folder` if it is another version of a chosen run's method, and return whether it is."""
    stored = read_record(folder)
    rivals = [record for record in chosen if _subject(record) == _subject(stored) and record.split == stored.split]
    if not rivals or any(_version(record) == _version(stored) for record in rivals):
        return False
    if NOT_CHOSEN not in stored.label:
        values = own_settings.by_name(stored.settings)
        rival_values = own_settings.by_name(rivals[0].settings)
        hidden_keys = [key for key in stored.overrides or () if key in values and key not in stored.settings_in_label()]
        differences = [
            without_paths(f"{key}={values[key]}") for key in hidden_keys if values[key] != rival_values.get(key)
        ]
        label = " ".join([stored.label, *differences, NOT_CHOSEN])
        sweep = stored.sweep and msgspec.structs.replace(stored.sweep, settings_tried=0, selected_by="")
        replace_record(folder, stored, msgspec.structs.replace(stored, label=label, sweep=sweep))
    return True


def _version(record: Record) -> tuple[object, ...]:
    """Return what tells two runs of one method and model apart, besides their seeds, orders and folds."""
    hashes = {role: code.sha256 for role, code in record.code.items()}
    return record.system_settings(), hashes, record.keep_duplicates


def mark_earlier_code(choices: Sequence[Choice], out: Path) -> None:
    """Mark the label of each validation run in the sweep's folder `out` whose class the user has since edited.

    Such a run would have the same label as the run that has taken its place.
    """
    searches = [choice.search for choice in choices]
    current_folders = {run.folder for run in validation_runs(searches)}
    chosen_runs = [choice.best.test_runs[0] for choice in choices]
    for file in sorted(out.glob(f"{VALIDATION}/*/[!.]*/{RUN_FILE}")):
        if file.parent in current_folders:
            continue
        stored = read_record(file.parent)
        rivals = [run for run in chosen_runs if _subject(run.record) == _subject(stored)]
        is_edited = bool(rivals) and all(roles_with_new_code(stored, run.request.setup) for run in rivals)
        if is_edited and not stored.is_replaced and not stored.failure:
            replace_record(file.parent, stored, msgspec.structs.replace(stored, label=f"{stored.label} {EARLIER_CODE}"))


def _subject(record: Record) -> tuple[str, str, str]:
    return record.fingerprint, record.method, record.model


def tuning_on_test_warning(plan: Plan) -> str:
    """Return a warning if the plan scores several settings of one method on the test split, and otherwise ""."""
    runs_by_row: dict[tuple[object, ...], list[Run]] = {}
    for run in plan.runs:
        if run.cell.split == "test":
            runs_by_row.setdefault((run.folder.parent, run.cell.method, run.record.model), []).append(run)
    methods = []
    for first, *others in runs_by_row.values():
        if any(run.record.system_settings() != first.record.system_settings() for run in others):
            methods.append(first.record.method)
    if not methods:
        return ""
    return (
        f"This sweep scores several settings of {a_few(dict.fromkeys(methods))} on the test split. To choose among "
        "them by these scores is tuning on test. --select chooses on validation, and tests only the best."
    )
