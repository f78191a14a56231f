"""Some runs enter no table. The notes name these runs, since a mean of the remaining seeds may be too good."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report.systems.layout import AS_IT_IS, Layout
from benchmark_builder.report.systems.local_paths import without_folders
from benchmark_builder.runs.naming import matches, with_seeds
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.splits import how_to_predict


class Reason(StrEnum):
    UNFINISHED = "unfinished"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    UNPREDICTED = "unpredicted"  # on the split that the user has asked for
    REPLACED = "replaced"  # by a sweep, after its grid or the user's class was edited


_EXPLANATIONS = {
    Reason.UNFINISHED: "The same command resumes a run.",
    Reason.FAILED: "The loss diverged.",
    Reason.INCOMPLETE: "The predictions end before the last task.",
    Reason.REPLACED: "The sweep now has other settings or code. To report such a run, name its own folder.",
}


@dataclass(frozen=True)
class LeftOut:
    path: Path
    record: Record
    reason: Reason

    @property
    def label(self) -> str:
        return without_folders(self.record.system_label() or self.path.absolute().name, self.record.settings)

    @property
    def is_test_of_a_choice(self) -> bool:
        """Return whether the run lacks predictions on a split, and only tests what a sweep has chosen among others."""
        sweep = self.record.sweep
        return self.reason == Reason.UNPREDICTED and sweep is not None and sweep.settings_tried > 1

    def name(self, layout: Layout) -> str:
        """Return the run's label as the layout shows it, with the run's seed.

        A validation run keeps the settings of its label, since one new name may stand for a method's whole grid.
        """
        label = layout.row_name(self.label).label
        if self.record.split == "val":
            settings = [word for word in self.label.split() if "=" in word and word not in label.split()]
            label = " ".join([label, *settings])
        return label if self.record.seed is None else f"{label} (seed {self.record.seed})"


def of_concern(left_out: Sequence[LeftOut], labels: Sequence[str], is_curve: bool) -> list[LeftOut]:
    """Return the runs that a reader of the table could miss. Each failed, unfinished or incomplete run is among them.

    Any other run must match one of the table's `labels`, if there are any. A curve misses no test of a sweep's choice.
    """
    # A table may add words in parentheses to a label, and a run that is left out has none.
    patterns = [*labels, *(label.partition(" (")[0] for label in labels)]
    runs = []
    for run in left_out:
        has_other_label = bool(patterns) and not any(matches(run.label, pattern) for pattern in patterns)
        if has_other_label and run.reason in (Reason.UNPREDICTED, Reason.REPLACED):
            continue
        if not (is_curve and run.is_test_of_a_choice):
            runs.append(run)
    return runs


def announce(left_out: Sequence[LeftOut], has_others: bool, split: str | None = None) -> None:
    """Warn of the runs that are left out. If there is nothing else to report, raise a `CvbError` instead."""
    problems: list[str] = []
    for reason, runs in _by_reason(left_out).items():
        if reason == Reason.UNPREDICTED:
            log.warning(how_to_predict([run.path for run in runs], str(split)))
            continue
        count = counted(len(runs), f"{reason} run")
        names = with_seeds((run.path, run.record) for run in runs)
        problems.append(f"{count}: {a_few(names, 20)}. {_EXPLANATIONS[reason]}")
    if problems and not has_others:
        raise CvbError(f"There is nothing to report but {' And '.join(problems)}")
    for problem in problems:
        log.warning(f"Left out {problem}")


def notes_on(left_out: Sequence[LeftOut], manifest: Manifest, layout: Layout = AS_IT_IS) -> list[str]:
    """Return the sentences that name the runs that are left out, for the caption of a table on this manifest."""
    on_manifest = [run for run in left_out if run.record.fingerprint in ("", manifest.fingerprint)]
    on_manifest = [run for run in on_manifest if not layout.hides_row(run.label) and not run.is_test_of_a_choice]
    notes: list[str] = []
    for reason, runs in _by_reason(on_manifest).items():
        if reason == Reason.REPLACED:
            notes.append(f"Left out {counted(len(runs), 'earlier run')} of the sweep, with other settings or code.")
            continue
        count = counted(len(runs), f"{reason} run")
        if reason == Reason.UNPREDICTED:
            count = f"{counted(len(runs), 'run')} without predictions on this split"
        names = [run.name(layout) for run in runs]
        notes.append(f"Left out {count}: {a_few(names, 20)}.")
    return notes


def _by_reason(left_out: Sequence[LeftOut]) -> dict[Reason, list[LeftOut]]:
    by_reason: dict[Reason, list[LeftOut]] = {}
    for run in left_out:
        by_reason.setdefault(run.reason, []).append(run)
    return by_reason
