"""VQG-23, VQG-16 and Visual7W."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.errors import CvbError, a_few
from benchmark_builder.job import Job
from benchmark_builder.manifest.schema import EPISODE_TABLES, lone_answers
from benchmark_builder.manifest.writing import Content
from benchmark_builder.sources import released_episodes, visual_genome, vqa
from benchmark_builder.sources import visual7w as v7w
from benchmark_builder.sources.folder import Sources
from benchmark_builder.vqg.categories import answer_categories, categorise, spell_as_vqa
from benchmark_builder.vqg.episodes import draw_episodes
from benchmark_builder.vqg.merging import choose_files, drop_repeats
from benchmark_builder.vqg.recipe import Recipe, Visual7wRecipe, Vqg16Recipe, Vqg23Recipe
from benchmark_builder.vqg.sides import make_disjoint, plain_rule, with_splits
from benchmark_builder.vqg.statistics import breakdown, variety

VQG16_FILES = [vqa.CATEGORIES_FILE, *(file for split in vqa.SPLITS for file in vqa.files(split))]
VQG23_FILES = [*VQG16_FILES, visual_genome.QUESTIONS_FILE, visual_genome.PHOTOS_FILE]

# These have few distinct values. From `_wanted` to `_finish` they are categorical, so the steps work on numbers.
_CODED = ["image_id", "image_path", "task", "answer", "source"]


def vqg23(recipe: Vqg23Recipe, job: Job) -> Content:
    job.sources.require(VQG23_FILES)
    categories = answer_categories(recipe.categories, job)
    batches = (categorise(rows, categories, job.funnel) for rows in vqa_and_genome(categories, job))
    rows = drop_repeats(_wanted(pd.concat(batches, ignore_index=True), recipe, job), job.funnel)
    return _split_by_photo(rows, recipe, job)


def vqg16(recipe: Vqg16Recipe, job: Job) -> Content:
    job.sources.require(VQG16_FILES)
    released = _released("vqg16", recipe, job)
    categories = answer_categories(recipe.categories, job)
    halves = [categorise(_vqa(split, job), categories, job.funnel).assign(upstream=split) for split in vqa.SPLITS]
    rows = _wanted(pd.concat(halves, ignore_index=True), recipe, job)
    on_its_side = rows["task"].isin(recipe.categories.test) == (rows["upstream"] == "val2014")
    kept = job.funnel.keep(rows, on_its_side, "split", "category belongs to the other half of VQA")
    return _finish(kept, recipe, job, {"before_splitting": variety(rows)}, released)


def visual7w(recipe: Visual7wRecipe, job: Job) -> Content:
    rows = v7w.read_questions(job.sources)
    job.funnel.take_in("Visual7W", len(rows))
    return _split_by_photo(_wanted(rows, recipe, job), recipe, job, _released("visual7w", recipe, job))


def vqa_and_genome(categories: Mapping[str, str], job: Job) -> Iterator[pd.DataFrame]:
    yield from (_vqa(split, job) for split in vqa.SPLITS)
    for rows in visual_genome.read_questions(job.sources):
        job.funnel.take_in("Visual Genome", len(rows))
        yield spell_as_vqa(rows, categories)


def _vqa(split: str, job: Job) -> pd.DataFrame:
    rows = vqa.read_questions(job.sources, split)
    job.funnel.take_in("VQA v2", len(rows))
    return rows


def _tasks(recipe: Recipe, job: Job) -> list[str]:
    return list(job.tasks(dict.fromkeys([*recipe.categories.train, *recipe.categories.test], "")))


def _wanted(rows: pd.DataFrame, recipe: Recipe, job: Job) -> pd.DataFrame:
    rows = rows.astype(dict.fromkeys(_CODED, "category"))
    rows = job.funnel.keep(rows, rows["task"].isin(_tasks(recipe, job)), "categories", "category not asked for")
    rows = job.funnel.keep(rows, rows["question"].str.strip() != "", "categories", "question is empty")
    return choose_files(rows, recipe.photos, job)


def _released(benchmark: str, recipe: Recipe, job: Job) -> pd.DataFrame | None:
    if not (where := recipe.episodes.released):
        return None
    if where == "authors":
        return released_episodes.read(job.sources, benchmark, all_runs=True)
    sources = Sources.within(where)
    members = released_episodes.read(sources, benchmark)
    job.sources.checksums |= sources.checksums
    return members


def _split_by_photo(
    rows: pd.DataFrame, recipe: Vqg23Recipe | Visual7wRecipe, job: Job, released: pd.DataFrame | None = None
) -> Content:
    statistics = {"before_splitting": variety(rows), "plain_rule": plain_rule(rows, recipe.categories.test)}
    pinned = [] if released is None else rows.loc[rows["question_id"].isin(released["question_id"]), "image_id"]
    rows = make_disjoint(rows, recipe.categories.test, recipe.splits, job.funnel, pinned)
    return _finish(rows, recipe, job, statistics, released)


def _finish(
    rows: pd.DataFrame, recipe: Recipe, job: Job, statistics: dict[str, Any], released: pd.DataFrame | None
) -> Content:
    present = set(rows["task"].unique())
    if not present:
        raise CvbError("No question is left in any category.")
    if empty := [task for task in _tasks(recipe, job) if task not in present]:
        job.warnings.append(f"No question is left for {', '.join(empty)}.")
    rows = with_splits(rows, recipe.categories.test, recipe.splits.val_share, recipe.seed)
    rows = _in_order(rows)
    statistics = statistics | breakdown(rows) | {"kept": variety(rows)}
    rows = rows.assign(**{name: rows[name].cat.categories.array.take(rows[name].cat.codes) for name in _CODED})

    tables, counts = {}, dict.fromkeys(EPISODE_TABLES, 0)
    for split, name in EPISODE_TABLES.items():
        its_rows = rows.loc[rows["split"] == split, ["task", "question_id", "image_id"]]
        if released is not None and split == "test":
            members = released_episodes.with_tasks(released, its_rows)
        else:
            members = draw_episodes(its_rows, split, recipe.episodes, recipe.seed, job.warnings)
        if members is not None:
            tables[name], counts[split] = members, members["episode"].nunique()
    return Content(
        "asking",
        rows.assign(answers=lone_answers(rows)),
        {task: "" for task in _tasks(recipe, job) if task in present},
        job.funnel.in_order("categories", "photos", "merge", "split"),
        tables,
        job.warnings,
        statistics | {"episodes": counts},
    )


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """By task, then id. Sorting by id first also brings repeated ids together."""
    ids = pa.table({"id": rows["question_id"]})["id"].combine_chunks()
    order = pc.sort_indices(ids).to_numpy()
    ids = ids.take(order)
    if repeated := ids[1:].filter(pc.equal(ids[1:], ids[:-1])).unique().to_pylist():
        raise CvbError(f"The sources use the same id for several questions: {a_few(repeated)}.")
    tasks = rows["task"].factorize(sort=True)[0]
    return rows.take(order[np.argsort(tasks[order], kind="stable")]).reset_index(drop=True)
