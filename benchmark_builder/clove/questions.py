"""GQA's questions, as both settings take them in."""

from collections.abc import Iterator

import pandas as pd

from benchmark_builder.clove.sampling import with_tickets
from benchmark_builder.job import Job
from benchmark_builder.sources import gqa


def balanced(upstream: str, seed: int, job: Job) -> Iterator[pd.DataFrame]:
    for rows in gqa.read_questions(job.sources, gqa.balanced_file(upstream)):
        job.funnel.take_in("GQA", len(rows))
        yield with_tickets(rows, seed)


def unbalanced(upstream: str, seed: int, job: Job) -> Iterator[pd.DataFrame]:
    """The questions for topping up, if the sources have them. They include the balanced ones."""
    paths = gqa.unbalanced_files(job.sources, upstream)
    if not paths:
        job.warnings.append(f"Nothing to top up from: the sources have no {upstream}_all_questions files.")
    for path in paths:
        for rows in gqa.read_questions(job.sources, path):
            job.funnel.take_in("GQA, unbalanced", len(rows))
            yield with_tickets(rows, seed, topped_up=True)
