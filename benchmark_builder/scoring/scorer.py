"""`score`, from files to figures."""

from collections.abc import Sequence

from benchmark_builder.console import log
from benchmark_builder.errors import unknown
from benchmark_builder.folders import PathLike
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.accuracy import DIALECTS
from benchmark_builder.scoring.answering import score_answers
from benchmark_builder.scoring.predictions import Given, read_predictions
from benchmark_builder.scoring.references import find_references
from benchmark_builder.scoring.result import Score


def score(
    predictions: Given,
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    order: str | Sequence[str] | None = None,
    accuracy: str = "textvqa",
    allow_missing: bool = False,
) -> Score:
    """Score a predictions file, several, or a list of records.

    The manifest defaults to the one under `manifests/` that holds the ids, and the split to the one that holds them.
    With `order`, the files are the stages of that task order. `accuracy` is `textvqa`, `vqa` or `exact`.
    """
    if accuracy not in DIALECTS:
        raise unknown("accuracy", accuracy, DIALECTS)
    files = read_predictions(predictions)
    ids = {question for file in files for question in file.ids}
    references = find_references(ids, None if manifest is None else load(manifest), split)
    result, _ = score_answers(files, references, order, accuracy, allow_missing)
    if result.origin == "sample":
        result.notes.append("This manifest was built from the miniature sources. The score is no benchmark result.")
    for note in result.notes:
        log.warning(note)
    return result
