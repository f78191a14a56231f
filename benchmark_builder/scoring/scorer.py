"""`score`: reads the predictions, finds their manifest, and calls the VQA or the VQG scorer."""

from collections.abc import Sequence
from pathlib import Path

from benchmark_builder.console import log
from benchmark_builder.errors import CvbError, unknown
from benchmark_builder.folders import PathLike
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.accuracy import VARIANTS
from benchmark_builder.scoring.bootstrap import Statistics
from benchmark_builder.scoring.predictions import Predictions, PredictionsInput, declare_subset, read_predictions
from benchmark_builder.scoring.references import References, find_references
from benchmark_builder.scoring.result import Score
from benchmark_builder.scoring.vqa import score_answers


def score(
    predictions: PredictionsInput,
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    allow_missing: bool = False,
    order: str | Sequence[str] | None = None,
    accuracy: str | None = None,
    subset: bool = False,
    references_as_published: PathLike | None = None,
    novel_group: str | None = None,
) -> Score:
    """Score a predictions file, several, or a list of records.

    The manifest defaults to the one under `manifests/` that holds the ids, and the split to the one that holds them.
    `subset` scores only the questions, or for generated questions the episodes, that have predictions.

    For VQA: with `order`, the files are the stages of that task order; `accuracy` is `textvqa`, `vqa`,
    `vqacl` or `exact`, by default the manifest's; `novel_group` is the group that VQACL's novel-composition protocol
    left out of training. For VQG: `references_as_published` is the vocabulary file with which to cut the
    references down as the authors did.
    """
    files = read_predictions(predictions)
    references = find_references(files, None if manifest is None else load(manifest), split)
    result, _ = evaluate(
        files, references, allow_missing, order, accuracy, subset, references_as_published, novel_group
    )
    for note in result.notes:
        log.warning(note)
    return result


def evaluate(
    files: Sequence[Predictions],
    references: References,
    allow_missing: bool = False,
    order: str | Sequence[str] | None = None,
    accuracy: str | None = None,
    subset: bool = False,
    references_as_published: PathLike | None = None,
    novel_group: str | None = None,
) -> tuple[Score, Statistics]:
    """`score` for predictions that are already read. It also returns the statistics for a paired bootstrap."""
    if accuracy is not None and accuracy not in VARIANTS:
        raise unknown("accuracy", accuracy, VARIANTS)
    name, subset = references.manifest.name, subset or declare_subset(files)
    if references.manifest.kind == "answering":
        if references_as_published:
            raise CvbError(f"--references-as-published is for generated questions, and {name} takes answers.")
        variant = accuracy or references.manifest._metadata.scoring.accuracy
        result, statistics = score_answers(files, references, order, variant, allow_missing, subset, novel_group)
    else:
        from benchmark_builder.scoring.vqg import score_questions  # brings in Numba

        if order or accuracy or novel_group:
            raise CvbError(f"--order, --accuracy and --novel-group are for answers, and {name} takes questions.")
        vocabulary = None if references_as_published is None else Path(references_as_published)
        result, statistics = score_questions(files, references, allow_missing, subset, vocabulary)
    if result.origin == "sample":
        result.notes.append("This manifest was built from the miniature sources. The score is no benchmark result.")
    return result, statistics
