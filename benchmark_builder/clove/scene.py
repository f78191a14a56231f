"""CLOVE-scene (the paper's section 3.2): one task per kind of place."""

from collections.abc import Collection, Iterator
from itertools import chain

import pandas as pd

from benchmark_builder.clove import questions
from benchmark_builder.clove.answers import choose_answers, distributions, owners_of
from benchmark_builder.clove.describing import describe
from benchmark_builder.clove.recipe import SceneRecipe
from benchmark_builder.clove.sampling import sample_scopes, sample_stream
from benchmark_builder.clove.scenes import classify, files_needed
from benchmark_builder.clove.scenes.filters import in_scenes, keep_confident, keep_typical
from benchmark_builder.clove.smoothing import smooth
from benchmark_builder.clove.splitting import UPSTREAM, finish, short_of, split, within
from benchmark_builder.funnel import Funnel
from benchmark_builder.job import Job
from benchmark_builder.manifest.writing import Content
from benchmark_builder.sources import gqa

_HINT = "Lower scenes.min_confidence, leave it out with --tasks, or use fuller sources."


def build(recipe: SceneRecipe, job: Job) -> Content:
    tasks, funnel = job.tasks(recipe.letters), job.funnel
    annotations = [file(upstream) for file in (gqa.balanced_file, gqa.graphs_file) for upstream in reversed(UPSTREAM)]
    job.sources.require([*annotations, *files_needed(recipe)])
    # Read before the photos are, so that a broken file shows in seconds rather than hours.
    asked = {upstream: list(questions.balanced(upstream, recipe.seed, job)) for upstream in UPSTREAM}

    photos = classify(_photos(job), recipe, job)
    photos = keep_confident(photos, recipe.scenes.min_confidence)
    photos = keep_typical(photos, recipe.objects)

    test_photos = {*photos.index[photos["in_val"]], *chain(*(batch["image_id"].tolist() for batch in asked["val"]))}
    placed = [
        split(in_scenes(batch, photos, funnel), upstream, test_photos, recipe, job)
        for upstream in UPSTREAM
        for batch in asked.pop(upstream)
    ]
    balanced = pd.concat(placed, ignore_index=True)
    del placed

    # Answers are shared out among all six scenes, so that --tasks gives a part of the whole benchmark.
    owners = owners_of(balanced, recipe.answers)
    rows = funnel.keep(balanced, balanced["task"].isin(list(tasks)), "scenes", "task not asked for")
    rows = choose_answers(rows, owners, recipe.answers, funnel)
    if recipe.top_up.enabled:
        short = short_of(smooth(rows, recipe.smoothing, recipe.seed, Funnel()), tasks, ("train", "val", "test"), recipe)
        seen = set(balanced.loc[within(balanced, short), "question_id"].tolist())
        spare = _spare_questions(short, seen, owners, photos, test_photos, recipe, job)
        extra = sample_stream(chain([balanced.iloc[:0]], spare), recipe.sizes, funnel, recipe.top_up.spare)
        extra = choose_answers(extra, owners_of(extra, recipe.answers) | owners, recipe.answers, funnel)
        rows = pd.concat([rows, extra], ignore_index=True)
    del balanced

    smoothed = smooth(rows, recipe.smoothing, recipe.seed, funnel)
    sampled = finish(
        sample_scopes(smoothed, recipe.sizes, recipe.answers.unique_share, funnel), tasks, recipe, job, _HINT
    )
    tables = {
        "images": photos.reset_index()[["image_id", "scene", "confidence", "category", "dropped"]],
        "answers": distributions(before=rows, smoothed=smoothed, kept=sampled),
    }
    funnel = funnel.in_order("scenes", "split", "top up", "answers", "smooth", "sample")
    return Content("answering", describe(sampled, job.sources), tasks, funnel, tables, job.warnings)


def _photos(job: Job) -> pd.DataFrame:
    """The photos that have a scene graph, by id: the names of their `objects`, and whether they are `in_val`."""
    train, val = (dict(gqa.read_object_names(job.sources, upstream)) for upstream in ("train", "val"))
    objects = pd.Series(val | train, dtype=object).sort_index().rename_axis("image_id")
    return pd.DataFrame({"objects": objects, "in_val": objects.index.isin(list(val))})


def _spare_questions(
    short: pd.DataFrame,
    seen: Collection[str],
    owners: dict[str, str],
    photos: pd.DataFrame,
    test_photos: Collection[str],
    recipe: SceneRecipe,
    job: Job,
) -> Iterator[pd.DataFrame]:
    """Batches of the unbalanced questions that could fill a short cell."""
    funnel = job.funnel
    for upstream, splits in UPSTREAM.items():
        if not short["split"].isin(splits).any():
            continue
        for rows in questions.unbalanced(upstream, recipe.seed, job):
            rows = split(in_scenes(rows, photos, funnel), upstream, test_photos, recipe, job)
            on_its_side = [(photo in test_photos) == (upstream == "val") for photo in rows["image_id"].tolist()]
            rows = funnel.keep(rows, on_its_side, "split", "photo is in the training split")
            rows = funnel.keep(rows, within(rows, short), "top up", "not for a short task")
            new = [question not in seen for question in rows["question_id"].tolist()]
            rows = funnel.keep(rows, new, "top up", "repeats another question")
            yield choose_answers(rows, owners, recipe.answers, funnel)
