"""Finds the runs and manifests among a report's paths, and scores the runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import limits
from benchmark_builder.console import log
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.folders import MANIFESTS, RUN_FILE
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.predictions import PREDICTIONS_FILE, declare_subset
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.scoring.scorer import evaluate
from benchmark_builder.tables import STANDARD_INPUT, bare_name

_EXAMPLES = 8
_SHUFFLED = "-test-shuffled.jsonl"  # how `cvb predict --shuffle-images` ends the name of a run's control


class _RunInfo(msgspec.Struct):
    """What a report needs of `run.json`."""

    label: str | None = None
    manifest: str | None = None
    fingerprint: str | None = None
    method: str = ""
    model: str = "univqa"
    settings: dict[str, Any] = {}
    code: dict[str, dict[str, Any]] = {}

    def system(self) -> str | None:
        """Text that is the same for the seeds, orders and folds of one system."""
        settings = re.sub(r'"novel_group":"[^"]*"', "", msgspec.json.encode(self.settings, order="sorted").decode())
        hashes = [one.get("sha256") for one in self.code.values()]
        return None if self.label is None else repr([self.method, self.model, settings, hashes])


@dataclass(frozen=True)
class Run:
    label: str
    system: str | None  # None for a file that is not a run of cvb's
    path: Path
    manifest: Manifest
    score: Score
    episodes: frozenset[int] | None
    rows: frozenset[int] | None  # of the split, if the run answers only a subset of it
    examples: list[tuple[int, str]]  # a row of the split, and the question generated for it


def find_inputs(paths: Iterable[Path], has_pattern: bool) -> tuple[list[Path], list[Path]]:
    """The manifest folders and the predictions files among `paths`. Any other folder is searched for both.

    With a pattern, such a folder is one system's predictions.
    """
    manifests, predictions, unfinished = [], [], list[Path]()
    for path in paths:
        path = path if path.exists() or not (MANIFESTS / path).exists() else MANIFESTS / path
        known, found = len(unfinished), [path] if has_pattern else list(_search(path, unfinished))
        if not found and len(unfinished) == known:
            problem = f"holds no manifest and no {PREDICTIONS_FILE}" if path.exists() else "does not exist"
            raise CvbError(f"{path} {problem}.")
        manifests += [one for one in found if (one / METADATA_FILE).exists()]
        predictions += [one for one in found if one not in manifests]
    if unfinished:
        problem = f"{counted(len(unfinished), 'unfinished run')}: {a_few(unfinished)}. The same command resumes a run."
        if not manifests and not predictions:
            raise CvbError(f"There is nothing to report but {problem}")
        log.warning(f"Left out {problem}")
    return list(dict.fromkeys(manifests)), list({one.resolve(): one for one in predictions}.values())


def read_run(
    path: Path, manifest: Manifest | None, candidates: list[Manifest], split: str | None, options: Options
) -> Run:
    """Score one predictions file, or with a pattern one folder.

    Its manifest is `manifest`, else the one that `run.json` names, else the one of `candidates` that holds its ids.
    """
    info, own = _RunInfo(), path.name == PREDICTIONS_FILE
    if (own or path.name.endswith(_SHUFFLED)) and (file := path.with_name(RUN_FILE)).exists():
        try:
            info = msgspec.json.decode(limits.read_within(file, limits.DESCRIPTION), type=_RunInfo)
        except (ValueError, RecursionError) as error:
            raise CvbError(f"{file} is damaged: {error}.") from None
    if (
        manifest is None
        and info.manifest
        and (own or path.name == f"predictions-{Path(info.manifest).name}{_SHUFFLED}")
    ):
        given = next((one for one in candidates if one.fingerprint == info.fingerprint), info.manifest)
        manifest = load(given, fingerprint=info.fingerprint)
    result = evaluate(path, manifest, split, options, candidates)
    matched, is_vqg, folder = result.predictions, result.references.kind == "question", path.resolve().parent
    label = info.label or (folder.name if own else path.resolve().name if path.is_dir() else bare_name(path))
    numbers = {number for file in matched.files for number in file.table.cells.get("episode", ()) if is_vqg}
    episodes = frozenset(int(float(number)) for number in numbers if number not in (None, ""))
    answered = dict(zip(chain(*matched.rows), chain(*matched.texts), strict=True))
    is_subset = "questions" in protocol_of(result.score) and (options.subset or declare_subset(matched.files))
    rows, examples = frozenset(answered) if is_subset else None, _examples(answered) if is_vqg else []
    return Run(label, info.system(), path, result.references.manifest, result.score, episodes or None, rows, examples)


def _search(path: Path, unfinished: list[Path]) -> Iterator[Path]:
    """The manifests and the predictions files at or under `path`. Runs without predictions go into `unfinished`."""
    if path.is_file() or path.is_fifo() or path == STANDARD_INPUT or (path / METADATA_FILE).exists():
        yield path
    elif (path / PREDICTIONS_FILE).exists():
        yield path / PREDICTIONS_FILE
    elif (path / RUN_FILE).exists():
        unfinished.append(path)
    elif path.is_dir():
        for folder in sorted(path.glob("[!.]*/")):
            yield from _search(folder, unfinished)


def _examples(questions: dict[int, str]) -> list[tuple[int, str]]:
    """A few (row, generated question) pairs at even intervals, so that runs on the same episodes show the same rows."""
    pairs = sorted(questions.items())
    return pairs[:: max(1, len(pairs) // _EXAMPLES)][:_EXAMPLES]
