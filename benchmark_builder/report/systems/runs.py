"""Scores a report's runs."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from benchmark_builder.core.console import progress
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.report.systems.later_predictions import is_control, later_record
from benchmark_builder.report.systems.left_out import LeftOut, Reason
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.naming import with_place
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import Record
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import read_predictions
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.repetitions import Repetition
from benchmark_builder.scoring.result import Score
from benchmark_builder.scoring.scored import Scored
from benchmark_builder.scoring.scorer import Evaluation, evaluate, evaluate_last_stage
from benchmark_builder.scoring.signature import Subset
from benchmark_builder.tables import bare_name

_EXAMPLES = 8


@dataclass(frozen=True)
class Run:
    """A run is one scored predictions file, or with a pattern one folder of such files."""

    label: str
    record: Record
    path: Path
    references: References
    score: Score
    repetition: Repetition
    episodes: frozenset[int] | None  # if the run covers only some
    rows: frozenset[int] | None  # of the split, likewise
    answers: Answers | None
    examples: list[tuple[int, str]]  # a row of the split, and the question generated for it
    allows_overlap: bool = False  # whether the model may have been trained on the scored questions
    has_lookahead: bool = False  # whether it knew later tasks' words, and another run of its table did not

    @property
    def system(self) -> str | None:
        """Return the text that identifies the run's system, or None for a file that is not a run of cvb's."""
        return self.record.system()

    @property
    def tasks(self) -> list[str]:
        """Return the tasks that have a score in the end. Those that a sequence was not trained on do not count."""
        return [task for task in self.score.tasks if self.score.order is None or task in self.score.order]


def read_runs(
    paths: Sequence[Path], manifest: Manifest | None, candidates: list[Manifest], split: str | None, options: Options
) -> list[Run]:
    """Score each predictions file, or with a pattern each folder.

    A file's manifest is `manifest`, else the one that `run.json` names, else the one of `candidates` that holds the
    file's ids.
    """

    @cache  # runs that share a Manifest share the work of reading it
    def named_manifest(folder: str, fingerprint: str | None) -> Manifest:
        for candidate in candidates:
            if candidate.fingerprint == fingerprint:
                return load(candidate, fingerprint=fingerprint)
        return load(folder, fingerprint=fingerprint)

    runs: list[Run] = []
    with ThreadPoolExecutor(1) as thread:
        readings = (thread.submit(read_predictions, path, options.columns, options.pattern) for path in paths)
        # `pairwise` looks one ahead, so the thread reads the next file while this one is scored.
        readings_with_next = pairwise(chain(readings, [Future()]))
        for path, (reading, _) in zip(progress("Scoring", " runs", paths), readings_with_next, strict=True):
            later = later_record(path, split)
            record = read_record(path.parent) if path.name == PREDICTIONS_FILE else (later or Record())
            run_split = later.split if later and split is None else split
            run_manifest = manifest
            if run_manifest is None and record.manifest:
                run_manifest = named_manifest(record.manifest, record.fingerprint or None)
            if later:
                evaluation = evaluate_last_stage(
                    path, record, run_manifest, run_split, options, candidates, reading.result()
                )
            else:
                evaluation = evaluate(path, run_manifest, run_split, options, candidates, reading.result())
            runs.append(_run(path, record, evaluation))
    return runs


def without_incomplete(runs: Sequence[Run]) -> tuple[list[Run], list[LeftOut]]:
    """Return the runs that count, and those whose predictions end before their last task.

    The control of an incomplete run does not count either.
    """
    left_out: list[LeftOut] = []
    for run in runs:
        if run.score.order and (not run.tasks or len(run.score.order) < len(run.record.order)):
            left_out.append(LeftOut(run.path, run.record, Reason.INCOMPLETE))
    incomplete_paths = {run.path for run in left_out}
    control_paths = {
        run.path for run in runs if is_control(run.path) and run.path.with_name(PREDICTIONS_FILE) in incomplete_paths
    }
    dropped_paths = incomplete_paths | control_paths
    return [run for run in runs if run.path not in dropped_paths], left_out


def _run(path: Path, record: Record, evaluation: Evaluation) -> Run:
    scored = evaluation.scored
    score = evaluation.score
    references = evaluation.references
    name = path.resolve().parent.name if path.name == PREDICTIONS_FILE or record != Record() else bare_name(path)
    label = record.system_label() or (path.resolve().name if path.is_dir() else name)
    repetition = Repetition.of(with_place(path, record), evaluation, record)
    rows = None
    episodes = None
    if scored.episodes is None:
        rows = _part(scored.final_rows, references)
    elif isinstance(score.signature_parts.episodes, Subset):
        episodes = frozenset(scored.episodes.tolist())
    # The page shows what a sequence forgot, or else examples of generated questions.
    answers = scored if isinstance(scored, Answers) else None
    examples = [] if answers else _examples(scored)
    return Run(
        label, record, path, references, score, repetition, episodes, rows, answers, examples, evaluation.allows_overlap
    )


def _part(rows: np.ndarray, references: References) -> frozenset[int] | None:
    """Return the rows as a set, or None if they are the whole split."""
    return frozenset(rows.tolist()) if len(rows) < len(references.ids) else None


def _examples(scored: Scored) -> list[tuple[int, str]]:
    """Return a few pairs of a row and its generated question.

    The pairs are taken at even intervals, so that runs on the same episodes show the same rows.
    """
    texts, codes = scored.outputs()
    code_by_row = dict(zip(scored.rows.tolist(), codes.tolist(), strict=True))
    pairs = [(row, texts[code]) for row, code in sorted(code_by_row.items())]
    step = max(1, len(pairs) // _EXAMPLES)
    return pairs[::step][:_EXAMPLES]
