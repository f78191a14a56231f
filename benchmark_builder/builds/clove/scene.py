"""CLOVE-scene (the paper's section 3.2): one task per kind of place."""

from collections.abc import Collection, Iterator
from itertools import chain

import pandas as pd

from benchmark_builder.builds.clove import questions
from benchmark_builder.builds.clove.annotate import annotate
from benchmark_builder.builds.clove.answers import choose_answers, distributions, unique_answer_tasks
from benchmark_builder.builds.clove.recipe import SceneRecipe
from benchmark_builder.builds.clove.sampling import sample_scopes, sample_stream
from benchmark_builder.builds.clove.scenes import classify, files_needed
from benchmark_builder.builds.clove.scenes.filters import in_scenes, keep_confident, keep_typical
from benchmark_builder.builds.clove.smoothing import smooth
from benchmark_builder.builds.clove.splitting import UPSTREAM, check_and_sort, in_task_splits, short_splits, split
from benchmark_builder.builds.context import BuildContext
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.sources.readers import gqa

_HINT = "Lower scenes.min_confidence, leave it out with --tasks, or use fuller sources."


def build(recipe: SceneRecipe, context: BuildContext) -> Content:
    tasks, funnel = context.tasks(recipe.letters), context.funnel
    annotations = [file(upstream) for file in (gqa.balanced_file, gqa.graphs_file) for upstream in reversed(UPSTREAM)]
    context.sources.require([*annotations, *files_needed(recipe)])
    # Read before the images are, so that a broken file shows in seconds rather than hours.
    asked = {upstream: list(questions.balanced(upstream, recipe.seed, context)) for upstream in UPSTREAM}

    images = classify(_images(context), recipe, context)
    images = keep_confident(images, recipe.scenes.min_confidence)
    images = keep_typical(images, recipe.objects)

    test_images = {*images.index[images["in_val"]], *chain(*(batch["image_id"].tolist() for batch in asked["val"]))}
    placed = [
        split(in_scenes(batch, images, funnel), upstream, test_images, recipe, context)
        for upstream in UPSTREAM
        for batch in asked.pop(upstream)
    ]
    balanced = pd.concat(placed, ignore_index=True)
    del placed

    # Answers are assigned over all six scenes, so that --tasks gives a subset of the whole benchmark.
    owners = unique_answer_tasks(balanced, recipe.answers)
    rows = funnel.keep(balanced, balanced["task"].isin(list(tasks)), "scenes", "task not asked for")
    rows = choose_answers(rows, owners, recipe.answers, funnel)
    if recipe.top_up.enabled:
        short = short_splits(
            smooth(rows, recipe.smoothing, recipe.seed, Funnel()), tasks, ("train", "val", "test"), recipe
        )
        seen = set(balanced.loc[in_task_splits(balanced, short), "question_id"].tolist())
        spare = _top_up_candidates(short, seen, owners, images, test_images, recipe, context)
        extra = sample_stream(chain([balanced.iloc[:0]], spare), recipe.sizes, funnel, recipe.top_up.spare)
        extra = choose_answers(extra, unique_answer_tasks(extra, recipe.answers) | owners, recipe.answers, funnel)
        rows = pd.concat([rows, extra], ignore_index=True)
    del balanced

    smoothed = smooth(rows, recipe.smoothing, recipe.seed, funnel)
    sampled = check_and_sort(
        sample_scopes(smoothed, recipe.sizes, recipe.answers.unique_share, funnel), tasks, recipe, context, _HINT
    )
    tables = {
        "images": images.reset_index()[["image_id", "scene", "confidence", "category", "dropped"]],
        "answers": distributions(before=rows, smoothed=smoothed, kept=sampled),
    }
    funnel = funnel.in_order("scenes", "split", "top up", "answers", "smooth", "sample")
    rows = annotate(sampled, context.sources).drop(columns=["sort_key", "place"])
    return Content("answering", rows, tasks, funnel, tables, context.warnings, descriptive=gqa.TYPES)


def _images(context: BuildContext) -> pd.DataFrame:
    """The images that have a scene graph, indexed by id: the names of their `objects`, and `in_val`, for GQA's val."""
    train, val = (dict(gqa.read_object_names(context.sources, upstream)) for upstream in ("train", "val"))
    objects = pd.Series(val | train, dtype=object).sort_index().rename_axis("image_id")
    return pd.DataFrame({"objects": objects, "in_val": objects.index.isin(list(val))})


def _top_up_candidates(
    short: pd.DataFrame,
    seen: Collection[str],
    owners: dict[str, str],
    images: pd.DataFrame,
    test_images: Collection[str],
    recipe: SceneRecipe,
    context: BuildContext,
) -> Iterator[pd.DataFrame]:
    """Batches of GQA's unbalanced questions for the tasks and splits in `short`, without the ids in `seen`."""
    funnel = context.funnel
    for upstream, splits in UPSTREAM.items():
        if not short["split"].isin(splits).any():
            continue
        for rows in questions.unbalanced(upstream, recipe.seed, context):
            rows = split(in_scenes(rows, images, funnel), upstream, test_images, recipe, context)
            in_right_split = [(image in test_images) == (upstream == "val") for image in rows["image_id"].tolist()]
            rows = funnel.keep(rows, in_right_split, "split", "photo is in the training split")
            rows = funnel.keep(rows, in_task_splits(rows, short), "top up", "not for a short task")
            new = [question not in seen for question in rows["question_id"].tolist()]
            rows = funnel.keep(rows, new, "top up", "repeats another question")
            yield choose_answers(rows, owners, recipe.answers, funnel)
