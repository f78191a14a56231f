"""Draws the fixed episodes. Within one, no image is in both the support and the queries."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
from msgspec.structs import replace

from benchmark_builder.builds.vqg.recipe import Episodes
from benchmark_builder.core.errors import CvbError

_TRIES = 20
_MAX_ROWS = 100_000_000


@dataclass(frozen=True, eq=False)
class _Pool:
    """One category's questions, as row numbers in the split."""

    task: str
    rows: list[int]
    image_of: list[int]  # a number for the image of every row in the split


class _TooSmall(Exception):
    def __init__(self, pool: _Pool) -> None:
        self.pool = pool


def draw_episodes(
    rows: pd.DataFrame, split: str, settings: Episodes, seed: int, warnings: list[str]
) -> pd.DataFrame | None:
    """A table of `episode`, `run`, `role`, `task` and `question_id`, sampled from one split's sorted `rows`.

    Each run has one episode for every set of `settings.ways` categories. None if too few categories are large enough.
    """
    settings = replace(settings, runs=settings.runs if split == "test" else settings.val_runs)
    if not settings.runs:
        return None
    image_of = rows["image_id"].factorize()[0].tolist()
    pools = [_Pool(task, at.tolist(), image_of) for task, at in rows.groupby("task").indices.items()]
    size = settings.ways * (settings.shots + settings.queries)
    if settings.runs * comb(len(pools), settings.ways) * size > _MAX_ROWS:
        raise CvbError(
            f"The {split} episodes would have over {_MAX_ROWS:,} rows. Lower episodes.runs or episodes.ways."
        )

    fitting, drawn = _draw_what_fits(pools, settings, f"{seed} {split}")
    if not drawn:
        warnings.append(f"There are no {split} episodes: {_shortfall(pools, fitting, settings, f'{seed} {split}')}")
        return None
    if small := [f"{pool.task} ({len(pool.rows)})" for pool in pools if pool not in fitting]:
        warnings.append(f"Too small for the {split} episodes, and left out of them: {', '.join(small)}.")
    episode = np.repeat(np.arange(len(drawn), dtype=np.int32), size)
    is_query = np.tile(np.arange(size) >= settings.ways * settings.shots, len(drawn))
    members = rows[["task", "question_id"]].take(np.ravel(drawn)).reset_index(drop=True)
    role = pd.array(["support", "query"], dtype="str").take(is_query.astype(int))
    run = episode // (len(drawn) // settings.runs) + 1
    return pd.DataFrame({"episode": episode, "run": run, "role": role}).join(members)


def _draw_what_fits(pools: list[_Pool], settings: Episodes, seed: str) -> tuple[list[_Pool], list[list[int]]]:
    """The categories that are large enough, and each episode's row numbers. One that proves too small is removed."""
    pools = [pool for pool in pools if len(pool.rows) >= settings.shots + settings.queries]
    while True:
        try:
            return pools, [
                _episode(chosen, settings, random.Random(f"{seed} {run} {[pool.task for pool in chosen]}"))
                for run in range(settings.runs)
                for chosen in combinations(pools, settings.ways)
            ]
        except _TooSmall as error:
            pools.remove(error.pool)


def _episode(pools: tuple[_Pool, ...], settings: Episodes, rng: random.Random) -> list[int]:
    """One episode's row numbers: every category's support set, then every category's queries."""
    for attempt in range(_TRIES):
        in_support: dict[int, bool] = {}  # by image
        picks = {}
        for pool in sorted(pools, key=lambda pool: len(pool.rows)):
            order = _shuffled(pool.rows, rng) if attempt < 2 else _by_image(pool, rng)
            if not (pick := _pick(order, pool, in_support, settings)):
                break
            picks[pool.task] = pick
        else:
            return [row for role in (0, 1) for pool in pools for row in picks[pool.task][role]]
    raise _TooSmall(pool)


def _pick(
    order: Iterator[int], pool: _Pool, in_support: dict[int, bool], settings: Episodes
) -> tuple[list[int], list[int]] | None:
    """One category's support and query rows, taken in `order`; None if there are too few.

    `in_support` records each image's role, across the episode's categories, so that no image gets both.
    """
    support: list[int] = []
    queries: list[int] = []
    shots, wanted = settings.shots, settings.queries
    for row in order:
        if in_support.setdefault(pool.image_of[row], len(support) < shots):
            if len(support) < shots:
                support.append(row)
        elif len(queries) < wanted:
            queries.append(row)
        if len(queries) == wanted and len(support) == shots:
            return support, queries
    return None


def _shuffled(items: list[int], rng: random.Random) -> Iterator[int]:
    """A lazy Fisher-Yates shuffle. It uses only `random()`, the one method that is stable across Python versions."""
    moved: dict[int, int] = {}
    for left in range(len(items), 0, -1):
        at = int(rng.random() * left)
        yield items[moved.get(at, at)]
        moved[at] = moved.get(left - 1, left - 1)


def _by_image(pool: _Pool, rng: random.Random) -> Iterator[int]:
    """The rows grouped by image, in a random order of images, so that the support set uses up as few as possible."""
    sort_keys = {pool.image_of[row]: rng.random() for row in pool.rows}
    return iter(sorted(pool.rows, key=lambda row: sort_keys[pool.image_of[row]]))


def _shortfall(pools: list[_Pool], fitting: list[_Pool], settings: Episodes, seed: str) -> str:
    """A message on why there are no episodes, with smaller settings that were tried and do fit."""
    needed = f"{settings.shots} + {settings.queries} questions"
    text = f"{len(fitting)} of {len(pools)} categories have room for {needed}, and {settings.ways} must."
    options = [f"episodes.ways={len(fitting)}"] if fitting else []
    ways = min(settings.ways, len(pools))
    room = sorted((len(pool.rows) for pool in pools), reverse=True)[ways - 1] if ways else 0
    while room >= 2:
        shots = min(settings.shots, room // 2)
        smaller = replace(settings, ways=ways, shots=shots, queries=min(settings.queries, room - shots))
        if _draw_what_fits(pools, smaller, seed)[1]:
            options.append(f"episodes.ways={ways} episodes.shots={shots} episodes.queries={smaller.queries}")
            break
        room = room * 3 // 4
    return f"{text} These settings would fit: {'; or '.join(options)}." if options else text
