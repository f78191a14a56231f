"""Gathers the values that the report's template shows, for a group of runs and for a manifest."""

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
from benchmark_builder.report.plots.answers import of_answers
from benchmark_builder.report.plots.figures import Plot
from benchmark_builder.report.plots.results import of_results
from benchmark_builder.report.plots.sequences import of_sequences
from benchmark_builder.report.systems.groups import Group, blind_entries
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.tables.columns import choose_columns
from benchmark_builder.report.tables.results import Results, notes_on_rules, results_table
from benchmark_builder.scoring.overlap import manifest_notes
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.rules.choosing import RuleChoice
from benchmark_builder.scoring.rules.suggesting import with_likely_rules

_EXAMPLES = 24  # per manifest, shared among its tasks
_LOST_PER_TASK = 4  # examples
_LOST_IN_ALL = 200  # examples. Each image adds some 10 kB to the page.
_LOST_SIZE = 240  # pixels
_SHOWN = ["question_id", "task", "image_path", "question", "answer"]


def of_group(group: Group, manifest: Manifest, table: Results) -> dict[str, Any]:
    """Return the values for a group's section. `manifest` is the group's manifest, opened with the user's sources."""
    runs = group.shown_runs
    first_runs: dict[str, Run] = {}
    for run in runs:
        first_runs.setdefault(run.label, run)
    rows = manifest.arrow_table(group.scope.split, _SHOWN)
    unread: set[str] = set()
    image = _thumbnails(manifest, unread)

    def example(row: int, size: int = 320) -> dict[str, Any]:
        [shown] = rows.slice(row, 1).to_pylist()
        return shown | {"image": image(shown["image_path"], size)}

    group_plots = [*of_results(table, group.layout), *of_sequences(group.shown_entries, group.layout)]
    sequences = [run for run in first_runs.values() if run.score.order]
    forgotten_sections = _forgotten(sequences, example)
    questions_by_label = {label: dict(run.examples) for label, run in first_runs.items()}
    examples: list[dict[str, Any]] = []
    for row, _ in group.runs[0].examples:
        generated = {label: questions[row] for label, questions in questions_by_label.items() if row in questions}
        examples.append(example(row) | {"generated": generated})
    return {
        "image_note": _image_note(manifest, unread, warns=True),
        "task_title": group.layout.column_text,
        "manifest": manifest,
        "signature": str(group.signature),
        "table": table,
        "plots": [plot.on_split(group.scope.split) for plot in group_plots],
        "runs": runs,
        "forgotten": forgotten_sections,
        "examples": examples,
    }


def of_manifest(manifest: Manifest, with_baselines: bool, accuracy: RuleChoice = None) -> dict[str, Any]:
    """Return the values for a manifest's section: its metadata, answer distributions and random examples."""
    rows = pd.concat([manifest.table(split, columns=_SHOWN) for split in ("train", "test")], ignore_index=True)
    rank = seeded_hash.rank_within(rows, ["task"], seeded_hash.uniform(rows["question_id"], 0, "examples"))
    examples_per_task = max(1, _EXAMPLES // len(manifest.tasks))
    task_order = list(manifest.tasks)
    drawn = rows[rank < examples_per_task]
    drawn = drawn.sort_values("task", key=lambda tasks: tasks.map(task_order.index), kind="stable")
    unread: set[str] = set()
    image = _thumbnails(manifest, unread)
    examples = [row | {"image": image(row["image_path"], 320)} for row in drawn.head(2 * _EXAMPLES).to_dict("records")]
    baselines: Results | None = None
    rule_notes: list[str] = []
    # Without baselines the manifest has runs, whose section has given the warning.
    image_note = _image_note(manifest, unread, warns=with_baselines)
    if with_baselines:
        rules, rule_notes = with_likely_rules(manifest, "test", accuracy if manifest.kind == "answering" else None)
        entries = blind_entries(manifest, Options(accuracy=rules))
        if entries:
            columns = choose_columns(entries, "none", (), with_costs=False)
            baselines = results_table(entries, columns, manifest_notes(manifest, []))
            rule_notes += notes_on_rules(entries)
    return {
        "manifest": manifest,
        "image_note": image_note,
        "metadata": manifest.info,
        "plots": manifest_plots(manifest),
        "baselines": baselines,
        "rule_notes": rule_notes,
        "examples": examples,
    }


def manifest_plots(manifest: Manifest) -> list[Plot]:
    """Return the plot of the manifest's answer distributions, or no plot if the manifest has no `answers` table."""
    if not manifest.has_table("answers"):
        return []
    return [of_answers(manifest.table("answers"), list(manifest.tasks))]


def _forgotten(runs: Sequence[Run], example: Callable[[int, int], dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a section on what each run forgot. If the page has no room for all, only the first runs get examples."""
    earlier_task_count = sum(len(run.score.order or ()) - 1 for run in runs)
    equal_share = _LOST_IN_ALL // max(1, earlier_task_count)
    examples_per_task = min(_LOST_PER_TASK, max(1, equal_share))
    room = _LOST_IN_ALL
    sections: list[dict[str, Any]] = []
    for run in runs:
        if not run.answers:
            continue
        tasks = forgotten(run.answers, run.references, examples_per_task if room > 0 else 0)
        tasks_with_cards = []
        for task in tasks:
            cards = [example(row, _LOST_SIZE) | {"changes": changes} for row, changes in task.examples.items()]
            tasks_with_cards.append((task, cards))
            room -= len(cards)
        if tasks_with_cards:
            sections.append({"run": run, "tasks": tasks_with_cards})
    return sections


def _thumbnails(manifest: Manifest, unread: set[str]) -> Callable[[str | None, int], str | None]:
    """Return a function that takes an image's path and a size, and returns a data URL or None.

    The function adds the paths that it cannot read to `unread`.
    """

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


def _image_note(manifest: Manifest, unread: set[str], warns: bool) -> str:
    """Return the page's note on the images that the manifest lacks, or "" if it lacks none. Warn of them if asked to.

    `unread` has the paths of the examples that could not be shown. Unlike the warning, the note names no local folder.
    """
    try:
        lacking = unread.union(manifest.images.missing())
    except CvbError as error:  # such as a damaged zip among the sources
        problem = f"The page lacks images of {manifest.name}."
        details = str(error)
    else:
        if not lacking:
            return ""
        problem = f"{manifest.name} lacks {counted(len(lacking), 'image')}, which the page cannot show."
        details = " ".join(manifest.images.remedies(lacking))
    if warns:
        log.warning(f"{problem} {details}")
    return (
        f"{problem} The scores do not need the missing images. To see them, write the report again with --sources DIR, "
        "where DIR has the images. `cvb images MANIFEST` fetches them, if they can be downloaded."
    )
