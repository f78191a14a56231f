"""Finds the runs and manifests among a report's paths, and scores the runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmark_builder import limits
from benchmark_builder.errors import CvbError
from benchmark_builder.folders import MANIFESTS
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.predictions import PREDICTIONS_FILE, Predictions, read_predictions
from benchmark_builder.scoring.references import References, find_references
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.scoring.scorer import evaluate

RUN_FILE = "run.json"
_EXAMPLES = 8
_SHUFFLED = "-test-shuffled.jsonl"  # how `cvb predict --shuffle-images` ends the name of a run's control


class _RunInfo(msgspec.Struct):
    """What a report needs of `run.json`."""

    label: str | None = None
    manifest: str | None = None
    fingerprint: str | None = None


@dataclass(frozen=True)
class Run:
    label: str
    path: Path
    manifest: Manifest
    score: Score
    episodes: frozenset[int] | None
    rows: frozenset[int] | None  # of the split, if the run answers only a subset of it
    examples: list[tuple[int, str]]  # a row of the split, and the question generated for it


def find_inputs(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The manifest folders and the predictions files among `paths`. Any other folder is searched for both."""
    manifests, predictions = [], []
    for path in paths:
        found = list(_search(path if path.exists() or not (MANIFESTS / path).exists() else MANIFESTS / path))
        if not found:
            problem = f"holds no manifest and no {PREDICTIONS_FILE}" if path.exists() else "does not exist"
            raise CvbError(f"{path} {problem}.")
        manifests += [one for one in found if one.is_dir()]
        predictions += [one for one in found if one.is_file()]
    return list(dict.fromkeys(manifests)), list(dict.fromkeys(predictions))


def read_run(path: Path, manifest: Manifest | None, candidates: list[Manifest]) -> Run:
    """Score one predictions file.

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
    files = read_predictions(path)
    references = find_references(files, manifest, None, candidates)
    score, _ = evaluate(files, references)
    label = info.label or (path.resolve().parent.name if own else path.stem)
    is_vqg = references.manifest.kind == "asking"
    numbers = files[0].table.cells.get("episode") if is_vqg else None
    episodes = frozenset(int(float(number)) for number in set(numbers) if number not in (None, "")) if numbers else None
    rows = frozenset(references.rows(files)[0]) if "questions" in protocol_of(score) else None
    examples = _examples(files[0], references) if is_vqg else []
    return Run(label, path, references.manifest, score, episodes or None, rows, examples)


def _search(path: Path) -> Iterator[Path]:
    if path.is_file() or (path / METADATA_FILE).exists():
        yield path
    elif (path / PREDICTIONS_FILE).exists():
        yield path / PREDICTIONS_FILE
    elif path.is_dir():
        for folder in sorted(path.glob("[!.]*/")):
            yield from _search(folder)


def _examples(file: Predictions, references: References) -> list[tuple[int, str]]:
    """A few (row, generated question) pairs at even intervals, so that runs on the same episodes show the same rows."""
    pairs = sorted(dict(zip(references.rows([file])[0], file.texts("question"), strict=True)).items())
    return pairs[:: max(1, len(pairs) // _EXAMPLES)][:_EXAMPLES]
