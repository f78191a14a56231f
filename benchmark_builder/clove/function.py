"""CLOVE-function (the paper's section 3.3): one task per skill."""

from collections.abc import Collection, Iterator
from itertools import chain

import pandas as pd

from benchmark_builder.clove import questions
from benchmark_builder.clove.describing import describe
from benchmark_builder.clove.programs import assign
from benchmark_builder.clove.recipe import FunctionRecipe
from benchmark_builder.clove.sampling import sample_stream, with_tickets
from benchmark_builder.clove.splitting import UPSTREAM, finish, short_of, split, within
from benchmark_builder.job import Job
from benchmark_builder.manifest.writing import Content
from benchmark_builder.sources import cric, gqa, textvqa


def build(recipe: FunctionRecipe, job: Job) -> Content:
    tasks = job.tasks(recipe.letters)
    job.sources.require([path for upstream in reversed(UPSTREAM) for path in _files(upstream, tasks, recipe)])
    test = _draw("val", tasks, set(), recipe, job)
    train = _draw("train", tasks, set(test["image_id"].tolist()), recipe, job)
    rows = finish(pd.concat([train, test]), tasks, recipe, job, "Leave it out with --tasks, or use fuller sources.")
    funnel = job.funnel.in_order("assign", "split", "top up", "sample")
    return Content("answering", describe(rows, job.sources), tasks, funnel, warnings=job.warnings)


def _files(upstream: str, tasks: Collection[str], recipe: FunctionRecipe) -> Iterator[str]:
    if recipe.programs.keys() & tasks:
        yield gqa.balanced_file(upstream)
    if set(tasks) != {"scenetext"}:
        yield gqa.graphs_file(upstream)
    if "knowledge" in tasks:
        yield cric.questions_file(upstream)
    if "scenetext" in tasks:
        yield from textvqa.files(upstream)


def _draw(
    upstream: str, tasks: Collection[str], test_photos: Collection[str], recipe: FunctionRecipe, job: Job
) -> pd.DataFrame:
    """The sampled questions that one upstream split gives."""
    candidates = _candidates(upstream, tasks, recipe, job)
    rows = sample_stream((split(b, upstream, test_photos, recipe, job) for b in candidates), recipe.sizes, job.funnel)

    short = short_of(rows, [task for task in tasks if task in recipe.programs], UPSTREAM[upstream], recipe)
    if short.empty or not recipe.top_up.enabled:
        return rows

    def useful(batch: pd.DataFrame) -> pd.DataFrame:
        batch = split(assign(batch, recipe.programs, job.funnel), upstream, test_photos, recipe, job)
        return job.funnel.keep(batch, within(batch, short), "top up", "not for a short task")

    extra = map(useful, questions.unbalanced(upstream, recipe.seed, job))
    return sample_stream(chain([rows], extra), recipe.sizes, job.funnel)


def _candidates(upstream: str, tasks: Collection[str], recipe: FunctionRecipe, job: Job) -> Iterator[pd.DataFrame]:
    funnel = job.funnel
    if recipe.programs.keys() & tasks:
        for rows in questions.balanced(upstream, recipe.seed, job):
            rows = assign(rows, recipe.programs, funnel)
            yield funnel.keep(rows, rows["task"].isin(list(tasks)), "assign", "task not asked for")
    if "knowledge" in tasks:
        rows = cric.read_questions(job.sources, upstream)
        funnel.take_in("CRIC", len(rows))
        rows = funnel.keep(rows, rows["facts"].map(bool), "assign", "needs no fact")
        yield with_tickets(rows.assign(task="knowledge"), recipe.seed)
    if "scenetext" in tasks:
        rows = textvqa.read_questions(job.sources, upstream)
        funnel.take_in("TextVQA", len(rows))
        rows = funnel.keep(rows, ~rows["answer"].isin(recipe.scenetext.non_answers), "assign", "no answer in the text")
        yield with_tickets(rows.assign(task="scenetext"), recipe.seed)
