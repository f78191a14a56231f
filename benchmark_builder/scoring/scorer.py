"""`score`: reads the predictions, finds their manifest, and scores them by stage or by episode."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import PathLike
from benchmark_builder.manifest.output_paths import check_output
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.questions.schema import SPLITS
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.markup import is_scored_as_written
from benchmark_builder.runs.naming import with_place
from benchmark_builder.runs.reading import read_origin
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.splits import how_to_predict, on_split
from benchmark_builder.scoring.details import check_name, write_details
from benchmark_builder.scoring.overlap import manifest_notes
from benchmark_builder.scoring.reading.limited import are_of_a_limit
from benchmark_builder.scoring.reading.matching import Matched, match
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import (
    Predictions,
    PredictionsInput,
    declare_subset,
    declared_seed,
    declared_tasks,
    declares_true,
    read_predictions,
)
from benchmark_builder.scoring.reading.references import References, find_references
from benchmark_builder.scoring.result import Score
from benchmark_builder.scoring.rules.choosing import RuleChoice
from benchmark_builder.scoring.scored import Scored
from benchmark_builder.scoring.slices import by_column
from benchmark_builder.scoring.statistics.bootstrap import Statistics
from benchmark_builder.scoring.vqa import score_answers


@dataclass(frozen=True)
class Evaluation:
    """An evaluation is a score together with what it was computed from."""

    score: Score
    statistics: Statistics  # for a paired bootstrap
    references: References
    predictions: Matched
    scored: Scored
    seed: str | None  # as the predictions declare it
    allows_overlap: bool  # whether they declare that the model may have been trained on these questions


def score(
    predictions: PredictionsInput | None = None,
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    allow_missing: bool = False,
    order: str | Sequence[str] | None = None,
    accuracy: RuleChoice = None,
    subset: bool = False,
    references_as_published: PathLike | None = None,
    novel_group: str | None = None,
    columns: Mapping[str, str] | None = None,
    pattern: str | None = None,
    ignore_unknown: bool = False,
    tasks: str | Sequence[str] | None = None,
    clean: bool | None = None,
    tokens: str | None = None,
    first_stage: int | None = None,
    by: str | Sequence[str] = (),
    details: PathLike | None = None,
) -> Score:
    """Score a predictions file, several, a list of records or a DataFrame.

    A run is scored on its own manifest and split; or with another `split`, by the file that `cvb predict` has added
    for that split. For other predictions, the manifest defaults to the one under `manifests/` that holds the ids, and
    the split to test.
    `subset` scores only the questions, or for generated questions the episodes, that have predictions, and `tasks` only
    those tasks. `ignore_unknown` drops the predictions whose ids the split lacks.

    `columns` gives the file's names for ours, as in `{"answer": "final"}`. `pattern` finds one file per task and stage,
    as in `"results/{task}/after-{stage}.jsonl"`, and `first_stage` is the number of the first task's stage: 0 or 1.
    Outputs with reasoning, tags or special tokens are refused, unless `clean` is True to remove those or False to keep
    them. A run with `model.writes_markers` keeps them by default.

    `by` names columns of the manifest to break the score down by. `details` is a .parquet, .csv or .jsonl file to
    write, with a row for each prediction.

    For VQA: with `order`, the files are the stages of that task order; `novel_group` is the group that VQACL's
    novel-composition protocol left out of training. `accuracy` goes before the manifest's rules. It is a rule for all
    tasks, a mapping from tasks to rules, or a list of both, as in `["any", {"describe": "caption"}]`. A rule is a name,
    `file.py:RULE`, `package.module:RULE` or a `Rule`.

    For VQG: `tokens` is `paper`, `coco` or `characters`; `references_as_published` is the vocabulary file with which to
    cut the references down as the authors did.
    """
    options = Options(
        allow_missing=allow_missing,
        order=order,
        accuracy=accuracy,
        subset=subset,
        references_as_published=references_as_published,
        novel_group=novel_group,
        columns=columns,
        pattern=pattern,
        ignore_unknown=ignore_unknown,
        tasks=tasks,
        clean=clean,
        tokens=tokens,
        first_stage=first_stage,
    )
    if details is not None:
        check_name(Path(details))
    loaded_manifest = None if manifest is None else load(manifest)
    if isinstance(predictions, Iterator):
        predictions = list(predictions)
    added = None if split is None or pattern else _added_for_split(predictions, split)
    if added:
        evaluation = evaluate_last_stage(added, read_origin(added), loaded_manifest, split, options)
    else:
        evaluation = evaluate(predictions, loaded_manifest, split, options)
    result = evaluation.score
    scored = evaluation.scored
    references = evaluation.references
    if by:
        by_columns = [by] if isinstance(by, str) else by
        result = replace(result, by={column: by_column(column, scored, references) for column in by_columns})
    if details is not None:
        paths = [file.table.path for file in evaluation.predictions.files]
        check_output(details, [*paths, references.manifest.path, references_as_published], option="--details")
        write_details(Path(details).expanduser(), result, scored, evaluation.predictions, references)
    for note in result.notes:
        log.warning(note)
    return result


def evaluate(
    predictions: PredictionsInput | None,
    manifest: Manifest | None,
    split: str | None,
    options: Options,
    likely: Sequence[Manifest] = (),
    read: Sequence[Predictions] = (),
) -> Evaluation:
    """Score the predictions as `score` does, but log none of its warnings, and return the whole evaluation.

    Without a `manifest`, the `likely` manifests are tried first. `read` holds the predictions' files, if the caller has
    read them already.
    """
    files = read or read_predictions(predictions, options.columns, options.pattern, manifest)
    seed = declared_seed(files)
    for file in files:
        manifest = manifest or file.imported_as
        if manifest and file.imported_as and file.imported_as.fingerprint != manifest.fingerprint:
            raise CvbError(f"{file.table.path} has no ids, and {manifest.name} was not imported from it.")
        manifest, split = _as_recorded(file.table.path, manifest, split, likely)
    files = [_with_skipped_images(file) for file in files]
    references = find_references(files, manifest, split, likely, options.ignore_unknown)
    if options.tasks is None:
        options = replace(options, tasks=declared_tasks(files, references.manifest))
    options = replace(options, subset=options.subset or declare_subset(files))
    if options.clean is None and all(is_scored_as_written(read_origin(file.table.path)) for file in files):
        options = replace(options, clean=False)
    scorer = _choose_scorer(files, references, options)
    matched = match(files, references, options)
    if not options.subset and not options.allow_missing and are_of_a_limit(matched, references):
        options = replace(options, subset=True)
    result, statistics, scored = scorer(matched, references, options)
    result.notes[:0] = matched.notes
    if result.origin == "sample":
        result.notes.append("This manifest was built from the miniature sources. The score is no benchmark result.")
    result.notes.extend(_overlap_notes(files, references.manifest))
    allows_overlap = declares_true(files, "allow_overlap")
    if allows_overlap:
        result.notes.append("Predicted with --allow-overlap: the model may have been trained on these questions.")
    return Evaluation(result, statistics, references, matched, scored, seed, allows_overlap)


def evaluate_last_stage(
    file: Path,
    record: Record,
    manifest: Manifest | None,
    split: str | None,
    options: Options,
    likely: Sequence[Manifest] = (),
    read: Sequence[Predictions] = (),
) -> Evaluation:
    """Score a file of `cvb predict` as the last stage of its run: on the run's tasks, and under the run's order.

    `record` is the run's record. If the run's own predictions have no task order, this is `evaluate`.
    """
    manifest, _ = _as_recorded(file, manifest, split, likely)
    if manifest is None or not _is_of_a_sequence(record, manifest):
        return evaluate(file, manifest, split, options, likely, read)
    files = read or read_predictions(file, options.columns)
    staged = [part if "trained_on" in part.table else replace(part, stage=record.order[-1]) for part in files]
    evaluation = evaluate(None, manifest, split, replace(options, order=record.order), read=staged)
    notes = [note for note in evaluation.score.notes if "cells without predictions" not in note]
    return replace(evaluation, score=replace(evaluation.score, notes=notes))


def _is_of_a_sequence(record: Record, manifest: Manifest) -> bool:
    """Return whether the run's own predictions have a task order. `offline` on all the manifest's tasks has none."""
    if not record.order or record.is_vqa_evaluation:
        return False
    return record.method != "offline" or record.order != list(manifest.tasks)


def _added_for_split(predictions: PredictionsInput | None, split: str) -> Path | None:
    """Return the file that `cvb predict` has added for the split, if `predictions` is a run on another split."""
    path = predictions[0] if isinstance(predictions, list | tuple) and len(predictions) == 1 else predictions
    if not isinstance(path, str | os.PathLike):
        return None
    file = Path(path).expanduser()
    if file.is_dir():
        file /= PREDICTIONS_FILE
    if split not in SPLITS or not read_origin(file).manifest:  # `cvb predict` needs a run that names its manifest
        return None
    chosen, lacking = on_split([file], split)
    if lacking:
        raise CvbError(how_to_predict(lacking, split))
    return None if chosen == [file] else chosen[0]


def _overlap_notes(files: Sequence[Predictions], manifest: Manifest) -> list[str]:
    """Return the sentences on test images in training: the manifest's, and those of the runs that made the files."""
    records = [read_origin(file.table.path) for file in files]
    notes = manifest_notes(manifest, records)
    for record in records:
        if record.duplicates is not None:
            notes += record.duplicates.notes
    return list(dict.fromkeys(notes))


def _choose_scorer(
    files: Sequence[Predictions], references: References, options: Options
) -> Callable[[Matched, References, Options], tuple[Score, Statistics, Scored]]:
    """Return the scorer for the manifest's kind of prediction. Refuse the options that are for the other kind."""
    name = references.manifest.name
    if references.kind == "answer":
        if options.references_as_published or options.tokens:
            raise CvbError(
                f"--references-as-published and --tokens are for generated questions, and {name} takes answers."
            )
        return score_answers

    from benchmark_builder.scoring.vqg import score_questions  # brings in Numba

    if options.order or options.accuracy or options.novel_group or any(file.stage for file in files):
        raise CvbError(f"--order, --accuracy, --novel-group and stages are for answers, and {name} takes questions.")
    return score_questions


def _with_skipped_images(file: Predictions) -> Predictions:
    """Return the predictions, labelled with the images that their run skipped. An earlier cvb wrote no such label."""
    skipped = read_origin(file.table.path).skipped_images
    if not skipped or file.declares("skipped_images"):
        return file
    return replace(file, table=file.table.with_columns(skipped_images=[skipped] * len(file.table)))


def _as_recorded(
    file: Path, manifest: Manifest | None, split: str | None, likely: Sequence[Manifest]
) -> tuple[Manifest | None, str | None]:
    """Return the manifest and the split for a predictions file: the caller's, or else those of the file's run.

    A manifest with other data than the run's is refused.
    """
    run = read_origin(file)
    if split is None and run.split != "test":
        split = run.split
    if not run.fingerprint:
        return manifest, split
    if manifest is None:
        known = (candidate for candidate in likely if candidate.fingerprint == run.fingerprint)
        manifest = load(next(known, run.manifest), fingerprint=run.fingerprint)
    if manifest.fingerprint[:16] != run.fingerprint[:16]:
        raise CvbError(
            f"{with_place(file, run)} is of a run on a manifest with the fingerprint {run.fingerprint[:16]}, and "
            f"{manifest.path} has {manifest.fingerprint[:16]}. Name the run's own with --manifest. To test the run on "
            "other data, use `cvb predict --manifest`. To score these outputs against other references, score a copy "
            "of the file."
        )
    return manifest, split
