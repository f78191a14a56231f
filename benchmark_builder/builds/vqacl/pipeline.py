"""Builds VQACL (Zhang, Zhang and Xu, 2023) from VQA v2."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
import pandas as pd

from benchmark_builder.builds.context import BuildContext
from benchmark_builder.builds.vqacl.recipe import VqaclRecipe
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.manifest.metadata import Scoring
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.sources.readers import karpathy, vqa, vqacl

T = TypeVar("T")


def build(recipe: VqaclRecipe, context: BuildContext) -> Content:
    """Return the content of VQACL's manifest: VQA v2's questions, each with its task, split and group."""
    tasks = context.tasks(recipe.letters)
    funnel = context.funnel
    vqa_files = [file for half in vqa.SPLITS for file in vqa.files(half)]
    context.sources.require([*vqa_files, karpathy.FILE, vqacl.MAP_FILE])
    rows = pd.concat([vqa.read_with_all_answers(context.sources, half) for half in vqa.SPLITS], ignore_index=True)
    funnel.count_read("VQA v2", len(rows))
    repeated_ids = sorted(rows.loc[rows["question_id"].duplicated(), "question_id"])
    if repeated_ids:
        raise CvbError(f"The sources use the same id for several questions: {a_few(repeated_ids)}.")
    rows = assign_tasks(rows, recipe, funnel)
    rows = funnel.keep(rows, rows["task"].isin(list(tasks)), "assign", "task not asked for")
    rows = assign_splits(rows, karpathy.read_splits(context.sources), recipe, funnel)
    rows = assign_groups(rows, vqacl.read_categories(context.sources), recipe, funnel)
    empty_tasks = [task for task in tasks if not (rows["task"] == task).any()]
    if empty_tasks:
        drops = "; ".join(f"{drop.rows:,} {drop.reason}" for drop in funnel.dropped)
        raise CvbError(
            f"No question is left for {', '.join(empty_tasks)}. Leave it out with --tasks. Dropped: {drops}."
        )
    return content(rows, tasks, recipe, funnel, context.warnings)


def assign_tasks(rows: pd.DataFrame, recipe: VqaclRecipe, funnel: Funnel) -> pd.DataFrame:
    """Add `task`, from `question_type` and the question's first words."""
    task = rows["question_type"].map(_inverse(recipe.question_types))
    rule = recipe.moved_to_action
    candidates = rows.loc[rows["question_type"].isin(rule.question_types), "question"]
    is_moved = []
    for question in candidates.tolist():
        first_words = set(question.lower().split()[: rule.first])
        is_moved.append(not first_words.isdisjoint(rule.words))
    task = task.mask(rows.index.isin(candidates.index[is_moved]), "action")
    return funnel.keep(rows.assign(task=task), task.notna(), "assign", "question type is in no task")


def assign_splits(rows: pd.DataFrame, splits: Mapping[str, str], recipe: VqaclRecipe, funnel: Funnel) -> pd.DataFrame:
    """Add `split`. `splits` has Karpathy's split of each `image_id`."""
    split = rows["image_id"].map(splits).map(_inverse(recipe.splits))
    return funnel.keep(rows.assign(split=split), split.notna(), "split", "image is in no split")


def assign_groups(
    rows: pd.DataFrame, categories: Mapping[str, int], recipe: VqaclRecipe, funnel: Funnel
) -> pd.DataFrame:
    """Add `group`. `categories` has the COCO category of each `image_path`."""
    group = rows["image_path"].map(categories).map(_inverse(recipe.groups)).astype("str")
    wanted = group.notna() | recipe.images.keep_ungrouped
    return funnel.keep(rows.assign(group=group), wanted, "group", "image is in no group")


def content(
    rows: pd.DataFrame, tasks: Mapping[str, str], recipe: VqaclRecipe, funnel: Funnel, warnings: list[str]
) -> Content:
    """Return the manifest's content: the rows sorted by task and id, with the recipe's scoring defaults."""
    place = rows["task"].map(list(tasks).index)
    rows = rows.assign(place=place).sort_values(["place", "question_id"], ignore_index=True)
    scoring = Scoring(**msgspec.structs.asdict(recipe.scoring))
    rows = rows.drop(columns="place")
    return Content("answering", rows, tasks, funnel, warnings=warnings, scoring=scoring, descriptive=vqa.TYPES)


def _inverse(lists: Mapping[str, Sequence[T]]) -> dict[T, str]:
    """Map each item to the name of the list that holds it."""
    return {item: name for name, items in lists.items() for item in items}
