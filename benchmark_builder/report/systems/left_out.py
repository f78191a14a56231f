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
from benchmark_builder.runs.naming import with_seeds
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.splits import how_to_predict


class Reason(StrEnum):
    UNFINISHED = "unfinished"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    UNPREDICTED = "unpredicted"  # on the split that the user has asked for


_EXPLANATIONS = {
    Reason.UNFINISHED: "The same command resumes a run.",
    Reason.FAILED: "The loss diverged.",
    Reason.INCOMPLETE: "The predictions end before the last task.",
}


@dataclass(frozen=True)
class LeftOut:
    path: Path
    record: Record
    reason: Reason

    @property
    def label(self) -> str:
        return without_folders(self.record.system_label() or self.path.absolute().name, self.record.settings)

    def name(self, layout: Layout) -> str:
        """Return the run's label as the layout shows it, with the run's seed."""
        label = layout.row_name(self.label).label
        return label if self.record.seed is None else f"{label} (seed {self.record.seed})"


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
    on_manifest = [run for run in on_manifest if not layout.hides_row(run.label)]
    notes: list[str] = []
    for reason, runs in _by_reason(on_manifest).items():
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
