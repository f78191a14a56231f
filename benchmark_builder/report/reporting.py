"""Writes the HTML report on manifests and runs, or its results table alone."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark_builder import __version__, seeded_hash
from benchmark_builder.atomic import new_file
from benchmark_builder.console import log, progress
from benchmark_builder.errors import CvbError, a_few
from benchmark_builder.folders import PathLike
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.report import plots
from benchmark_builder.report.baselines import blind_baselines
from benchmark_builder.report.labels import with_distinct_labels
from benchmark_builder.report.page import thumbnail, write_page
from benchmark_builder.report.results import TABLE_FORMATS, footnote, results_table
from benchmark_builder.report.runs import Run, find_inputs, read_run
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.result import Score, comparable_part, protocol_of
from benchmark_builder.scoring.scorer import evaluate

_EXAMPLES = 24  # per manifest, shared among its tasks


def write_report(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    manifest: PathLike | Manifest | None = None,
    sources: PathLike | None = None,
    split: str | None = None,
    **options: Any,
) -> Path:
    """Write one HTML page that works offline; or if `out` ends in .md, .csv or .tex, the results table alone.

    A path is a manifest, a run's folder, a predictions file, or a folder of those. `manifest` is the runs' manifest,
    where they do not name it. The `options` are those of `score`; with a `pattern`, each folder is one system.
    """
    out = Path(out).expanduser()
    if (suffix := out.suffix.lower()) not in (".html", ".htm", *TABLE_FORMATS):
        raise CvbError(f"--out must end in .html, {', '.join(TABLE_FORMATS)}, and {out} does not.")
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    chosen = Options(**options)
    folders, files = find_inputs((Path(path).expanduser() for path in given), bool(chosen.pattern))
    if out.resolve() in map(Path.resolve, files):
        raise CvbError(f"{out} holds predictions. Choose another --out.")
    manifests = [load(folder, sources=sources) for folder in folders]
    groups: dict[str, list[Run]] = {}
    named = None if manifest is None else load(manifest)
    scored = [read_run(file, named, manifests, split, chosen) for file in progress("Scoring", " runs", files)]
    _warn(scored)
    for run in scored:
        any_fold = re.sub(r"\|novel:[^|]*", "|novel:by-fold", comparable_part(run.score))
        groups.setdefault(any_fold, []).append(run)
    groups = {signature: with_distinct_labels(runs) for signature, runs in groups.items()}

    if suffix in TABLE_FORMATS:
        if len(groups) != 1:
            raise CvbError(
                f"A table needs runs on one set of questions, and these have {len(groups)}."
                + "".join(f"\n  {key}" for key in groups)
            )
        with new_file(out) as draft:
            draft.write_text(TABLE_FORMATS[suffix](_table(next(iter(groups.values())), chosen)), encoding="utf-8")
        return out
    tested = {runs[0].manifest.fingerprint for runs in groups.values()}
    return write_page(
        out,
        "report.html.jinja",
        version=__version__,
        groups=[_group(signature, runs, sources, chosen) for signature, runs in groups.items()],
        manifests=[_manifest(one, with_baselines=one.fingerprint not in tested) for one in manifests],
    )


def _baselines(
    manifest: Manifest,
    options: Options,
    split: str = "test",
    episodes: frozenset[int] | None = None,
    rows: frozenset[int] | None = None,
) -> list[tuple[str, Score]]:
    """The name and score of each blind baseline, by the runs' `options`."""
    subset = episodes is not None or rows is not None
    options = replace(options, subset=subset, order=None, columns=None, pattern=None)
    return [
        (name, evaluate(records, manifest, split, options).score)
        for name, records in blind_baselines(manifest, split, episodes, options.novel_group, rows).items()
    ]


def _table(runs: Sequence[Run], options: Options) -> pd.DataFrame:
    """The results table of comparable runs, with the blind baselines scored on the same questions."""
    first, folds = runs[0], dict.fromkeys(protocol_of(run.score).get("novel") for run in runs)
    asked = protocol_of(first.score)["split"], first.episodes, first.rows
    baselines = (_baselines(first.manifest, replace(options, novel_group=fold), *asked) for fold in folds)
    return results_table(runs, list(chain(*baselines)))


def _warn(runs: Sequence[Run]) -> None:
    """Each distinct warning on the runs' scores once, with the files that it is about."""
    paths: dict[str, list[Path]] = {}
    for run in runs:
        for note in run.score.notes:
            paths.setdefault(note, []).append(run.path)
    for note, its in paths.items():
        log.warning(note if len(its) == len(runs) else f"{a_few(its, 3)}: {note}")


def _group(signature: str, runs: Sequence[Run], sources: PathLike | None, options: Options) -> dict[str, Any]:
    """The template's values for one group of runs whose scores are comparable."""
    manifest, table = load(runs[0].manifest, sources=sources), _table(runs, options)
    orders: dict[str, dict[str, list[Score]]] = {}
    for run in runs:
        if run.score.order:
            orders.setdefault(protocol_of(run.score)["order"], {}).setdefault(run.label, []).append(run.score)
    first_of_each = {run.label: run for run in reversed(runs)}
    shown = {label: dict(run.examples) for label, run in reversed(first_of_each.items())}
    rows = manifest._arrow(protocol_of(runs[0].score)["split"], ["task", "image_path", "question", "answer"])
    return {
        "manifest": manifest,
        "signature": signature,
        "table": table,
        "footnote": footnote(table),
        "formats": {suffix: write(table) for suffix, write in TABLE_FORMATS.items()},
        "curves": {order: plots.forgetting_curves(systems) for order, systems in orders.items()},
        "runs": runs,
        "examples": [
            _example(manifest, rows.slice(row, 1).to_pylist()[0])
            | {"generated": {label: texts[row] for label, texts in shown.items() if row in texts}}
            for row, _ in runs[0].examples
        ],
    }


def _manifest(manifest: Manifest, with_baselines: bool) -> dict[str, Any]:
    """The template's values for one manifest: its metadata, answer distributions and random examples."""
    columns = ["question_id", "task", "image_path", "question", "answer"]
    rows = pd.concat([manifest.table(split, columns=columns) for split in ("train", "test")], ignore_index=True)
    rank = seeded_hash.rank_within(rows, ["task"], seeded_hash.uniform(rows["question_id"], 0, "examples"))
    drawn = rows[rank < max(1, _EXAMPLES // len(manifest.tasks))]
    drawn = drawn.sort_values("task", key=lambda tasks: tasks.map(list(manifest.tasks).index), kind="stable")
    examples = [_example(manifest, row) for row in drawn.head(2 * _EXAMPLES).to_dict("records")]
    if lacking := sum(example["image"] is None for example in examples):
        log.warning(f"{lacking} examples of {manifest.name} lack their image. Name the folder with --sources.")
    baselines = _baselines(manifest, Options()) if with_baselines else []
    return {
        "manifest": manifest,
        "metadata": manifest._metadata,
        "answers": plots.answer_distributions(manifest.table("answers"), list(manifest.tasks))
        if manifest._has("answers")
        else None,
        "baselines": results_table([], baselines) if baselines else None,
        "examples": examples,
    }


def _example(manifest: Manifest, row: dict[str, Any]) -> dict[str, Any]:
    image = None
    with suppress(CvbError):
        image = thumbnail(manifest.image(row["image_path"]))
    return row | {"image": image, "generated": {}}
