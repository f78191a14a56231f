"""The runs that enter no table. The notes name them, since a mean of the remaining seeds may be too good."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report.systems.local_paths import without_folders
from benchmark_builder.scoring.reading.run_folders import RunInfo


class Reason(StrEnum):
    UNFINISHED = "unfinished"
    FAILED = "failed"
    INCOMPLETE = "incomplete"


_EXPLANATIONS = {
    Reason.UNFINISHED: "The same command resumes a run.",
    Reason.FAILED: "The loss diverged.",
    Reason.INCOMPLETE: "The predictions end before the last task.",
}


@dataclass(frozen=True)
class LeftOut:
    path: Path
    info: RunInfo
    reason: Reason

    @property
    def name(self) -> str:
        label = without_folders(self.info.label or self.path.absolute().name, self.info.settings)
        return label if self.info.seed is None else f"{label} (seed {self.info.seed})"


def announce(left_out: Sequence[LeftOut], has_others: bool) -> None:
    """Warn of these runs; or raise a `CvbError`, if there is nothing else to report."""
    problems = [
        f"{counted(len(its), f'{reason} run')}: {a_few([one.path for one in its])}. {_EXPLANATIONS[reason]}"
        for reason, its in _by_reason(left_out).items()
    ]
    if problems and not has_others:
        raise CvbError(f"There is nothing to report but {' And '.join(problems)}")
    for problem in problems:
        log.warning(f"Left out {problem}")


def notes_on(left_out: Sequence[LeftOut], manifest: Manifest) -> list[str]:
    """Sentences for the caption of a table on this manifest."""
    own = [one for one in left_out if one.info.fingerprint in (None, manifest.fingerprint)]
    return [
        f"Left out {counted(len(its), f'{reason} run')}: {a_few([one.name for one in its], 20)}."
        for reason, its in _by_reason(own).items()
    ]


def _by_reason(left_out: Sequence[LeftOut]) -> dict[Reason, list[LeftOut]]:
    by_reason: dict[Reason, list[LeftOut]] = {}
    for one in left_out:
        by_reason.setdefault(one.reason, []).append(one)
    return by_reason
