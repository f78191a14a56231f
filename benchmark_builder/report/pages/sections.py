"""The values that the report's template shows, for a group of runs and for a manifest."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import pandas as pd

from benchmark_builder.core import seeded_hash
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, counted
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report.pages.forgotten import forgotten
from benchmark_builder.report.pages.page import thumbnail
from benchmark_builder.report.plots import figures as plots
from benchmark_builder.report.systems.groups import Group, blind_entries
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.tables.columns import choose_columns
from benchmark_builder.report.tables.results import Results, results_table
from benchmark_builder.scoring.reading.options import Options

_EXAMPLES = 24  # per manifest, shared among its tasks
_LOST_PER_TASK, _LOST_IN_ALL = 4, 200  # examples. Each image adds some 10 kB to the page.
_LOST_SIZE = 240  # pixels
_SHOWN = ["question_id", "task", "image_path", "question", "answer"]


def of_group(group: Group, manifest: Manifest, table: Results) -> dict[str, Any]:
    """`manifest` is the group's, with the user's sources."""
    runs, first_of_each = group.runs, dict[str, Run]()
    for run in runs:
        first_of_each.setdefault(run.label, run)
    rows = manifest._arrow(runs[0].references.split, _SHOWN)
    unread: set[str] = set()
    image = _thumbnails(manifest, unread)

    def example(row: int, size: int = 320) -> dict[str, Any]:
        [shown] = rows.slice(row, 1).to_pylist()
        return shown | {"image": image(shown["image_path"], size)}

    generated = {label: dict(run.examples) for label, run in first_of_each.items()}
    values = {
        "manifest": manifest,
        "signature": group.signature,
        "table": table,
        "plots": [*plots.of_results(table), *plots.of_sequences(group.entries)],
        "runs": runs,
        "forgotten": _forgotten([run for run in first_of_each.values() if run.score.order], example),
        "examples": [
            example(row) | {"generated": {label: texts[row] for label, texts in generated.items() if row in texts}}
            for row, _ in runs[0].examples
        ],
    }
    _warn_of_images(manifest, unread)
    return values


def of_manifest(manifest: Manifest, with_baselines: bool) -> dict[str, Any]:
    """Its metadata, answer distributions and random examples."""
    rows = pd.concat([manifest.table(split, columns=_SHOWN) for split in ("train", "test")], ignore_index=True)
    rank = seeded_hash.rank_within(rows, ["task"], seeded_hash.uniform(rows["question_id"], 0, "examples"))
    drawn = rows[rank < max(1, _EXAMPLES // len(manifest.tasks))]
    drawn = drawn.sort_values("task", key=lambda tasks: tasks.map(list(manifest.tasks).index), kind="stable")
    unread: set[str] = set()
    image = _thumbnails(manifest, unread)
    examples = [row | {"image": image(row["image_path"], 320)} for row in drawn.head(2 * _EXAMPLES).to_dict("records")]
    if with_baselines:  # otherwise the manifest has runs, whose section has given the warning
        _warn_of_images(manifest, unread)
    baselines = blind_entries(manifest, Options()) if with_baselines else []
    return {
        "manifest": manifest,
        "metadata": manifest._metadata,
        "plots": manifest_plots(manifest),
        "baselines": results_table(baselines, choose_columns(baselines, "none", (), False)) if baselines else None,
        "examples": examples,
    }


def manifest_plots(manifest: Manifest) -> list[plots.Plot]:
    return [plots.of_answers(manifest.table("answers"), list(manifest.tasks))] if manifest._has("answers") else []


def _forgotten(runs: Sequence[Run], example: Callable[[int, int], dict[str, Any]]) -> list[dict[str, Any]]:
    """With more runs than the page has room for, only the first ones get examples."""
    tasks, sections = sum(len(run.score.order or ()) - 1 for run in runs), []
    count, room = min(_LOST_PER_TASK, max(1, _LOST_IN_ALL // max(1, tasks))), _LOST_IN_ALL
    for run in runs:
        if run.answers and (found := forgotten(run.answers, run.references, count if room > 0 else 0)):
            cards = [
                [example(row, _LOST_SIZE) | {"changes": its} for row, its in one.examples.items()] for one in found
            ]
            sections.append({"run": run, "tasks": list(zip(found, cards, strict=True))})
            room -= sum(map(len, cards))
    return sections


def _thumbnails(manifest: Manifest, unread: set[str]) -> Callable[[str | None, int], str | None]:
    """A function from an image's path and a size to a data URL, or to None. It adds the paths that fail to `unread`."""

    @cache
    def image(path: str | None, size: int) -> str | None:
        if not isinstance(path, str):
            return None
        try:
            return thumbnail(manifest.image(path), size)
        except CvbError:
            unread.add(path)
            return None

    return image


def _warn_of_images(manifest: Manifest, unread: set[str]) -> None:
    """One warning, if the manifest lacks images or the examples at the paths `unread` could not be shown."""
    try:
        lacking = unread.union(manifest.missing_images())
    except CvbError as error:  # such as a damaged zip among the sources
        log.warning(f"The page lacks images of {manifest.name}. {error}")
        return
    if lacking:
        remedies = " ".join(manifest._image_remedies(lacking))
        log.warning(f"{manifest.name} lacks {counted(len(lacking), 'image')}, which the page cannot show. {remedies}")
