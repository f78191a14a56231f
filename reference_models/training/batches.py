"""Chooses each update's samples, splits them into micro-batches, and prepares those in advance."""

import random
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from reference_models.devices.runtime import seed_of
from reference_models.training.plan import Plan

B = TypeVar("B")
T = TypeVar("T")


def micro_batches_of(
    samples: Sequence[T], collate: Callable[[list[T], random.Random], B], plan: Plan, start: int, rank: int, count: int
) -> Iterator[tuple[B, Tensor | float] | None]:
    """Yield this process's micro-batches, each with the number that divides its loss. None ends an update.

    `start` is the first update. `rank` is the number of this process, out of `count` processes.
    """
    indices_of = plan.batch or partial(shuffled_batch, len(samples), plan.batch_size, plan.seed)
    for update in range(start, plan.updates):
        rng = random.Random(seed_of(plan.seed, update) + rank)
        batch = [samples[index] for index in indices_of(update)]
        yield from split_batch(batch, collate, plan, rng, rank, count)
        yield None


def split_batch(
    batch: list[T],
    collate: Callable[[list[T], random.Random], B],
    plan: Plan,
    rng: random.Random,
    rank: int,
    count: int,
) -> Iterator[tuple[B, Tensor | float]]:
    """Yield this process's micro-batches of one batch, each with the number that divides its loss."""
    all_parts = plan.accumulation * count
    parts = [batch[offset::all_parts] for offset in range(rank, all_parts, count)]
    parts = [part for part in parts if part]
    if plan.loss_terms is None or len(parts) < 2:
        for part in parts:
            yield collate(part, rng), len(batch) / len(part)
    else:
        collated = [collate(part, rng) for part in parts]
        sizes = [len(part) for part in parts]
        terms = [plan.loss_terms(micro_batch, size) for micro_batch, size in zip(collated, sizes, strict=True)]
        all_terms = sum(terms) * len(batch) / sum(sizes)  # other processes' samples are taken to be alike
        for micro_batch, part_terms in zip(collated, terms, strict=True):
            yield micro_batch, all_terms / part_terms


def prefetched(items: Iterator[T], ahead: int, turn: threading.Lock) -> Generator[T | None, None, None]:
    """Yield the same items. Up to `ahead` of them are made in advance, by another thread that holds `turn` meanwhile.

    Items that draw from torch's own generator, as torchvision's augmentations do, are not made in advance: their draws
    would depend on the threads' timing.
    """
    random_state = torch.get_rng_state()
    first = next(items, None)
    if not ahead or not torch.equal(random_state, torch.get_rng_state()):
        yield first
        yield from items
        return

    def make_next() -> T | None:
        with turn:
            return next(items, None)

    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(make_next) for _ in range(ahead))
        yield first
        while True:
            coming.append(thread.submit(make_next))
            yield coming.popleft().result()


def shuffled_batch(size: int, batch_size: int, seed: int, update: int) -> list[int]:
    """Return the indices of an update's samples, out of `size` samples, in an endless series of shuffled epochs."""
    count = min(batch_size, size)
    indices = []
    for position in range(update * count, (update + 1) * count):
        epoch, position_in_epoch = divmod(position, size)
        indices.append(_epoch(size, seed, epoch)[position_in_epoch])
    return indices


@lru_cache(2)
def _epoch(size: int, seed: int, number: int) -> list[int]:
    """Return the order of the samples in the epoch with this number."""
    return np.random.default_rng(seed_of(seed, "epoch", number)).permutation(size).tolist()
