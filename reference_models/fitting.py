"""The one optimisation loop: schedule, clipping, the log of losses, and resuming."""

import json
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder import CvbError, progress
from reference_models.checkpoints import load_tensors, load_weights, save_tensors, weights_of
from reference_models.runtime import mixed_precision, seed_of

B = TypeVar("B")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_SAVE_EVERY = 120  # seconds
_LOG_EVERY = 20  # updates
_AHEAD = 4 if torch.cuda.is_available() else 0  # batches; a CPU has no idle core to prepare them on


class _Indexed(Protocol[T_co]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> T_co: ...


@dataclass(frozen=True)
class Plan:
    updates: int
    batch_size: int
    seed: int
    clip: float | None = None
    rate: Callable[[int], float] = lambda update: 1.0  # a factor on each group's learning rate
    one_by_one: bool = False  # a backward pass for each sample, for those too large to be held together
    mixed_precision: bool = True
    batch: Callable[[int], list[int]] | None = None  # the places of an update's samples, if not from shuffled epochs


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    samples: _Indexed[T],
    collate: Callable[[list[T], random.Random], B],
    loss_of: Callable[[B], Tensor],
    plan: Plan,
    path: Path,
) -> None:
    """Train, and save the weights at `path` with the log of losses as a note. If they are there, load them instead."""
    if path.exists():
        load_weights(model, load_tensors(path)[0])
        return
    unfinished = path.with_suffix(".partial")
    start, losses = _resume(model, optimizer, unfinished) if unfinished.exists() else (0, [])
    rates = [group["lr"] for group in optimizer.param_groups]
    trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    recent, saved_at = [], time.monotonic()
    model.train()
    label = f"{path.parent.name}, {path.stem}"
    parts = min(plan.batch_size, len(samples)) if plan.one_by_one else 1
    places = plan.batch or partial(shuffled_batch, len(samples), plan.batch_size, plan.seed)

    def batches() -> Iterator[B]:
        for update in range(start, plan.updates):
            rng = random.Random(seed_of(plan.seed, update))
            batch = [samples[at] for at in places(update)]
            yield from (collate(batch[part::parts], rng) for part in range(parts))

    ready = _ahead(batches()) if _AHEAD else batches()
    for update in progress(label, " updates", range(start, plan.updates), initial=start, total=plan.updates):
        torch.manual_seed(seed_of(plan.seed, update))
        factor, shares = plan.rate(update), []
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor
        optimizer.zero_grad()
        for batch in islice(ready, parts):
            with mixed_precision(plan.mixed_precision):
                loss = loss_of(batch) / parts
            loss.backward()
            shares.append(loss.detach())  # reading it would make the processor wait for the GPU
        if plan.clip is not None:
            nn.utils.clip_grad_norm_(trained, plan.clip, foreach=True)
        optimizer.step()

        recent.append(torch.stack(shares).sum())
        if len(recent) == _LOG_EVERY or update + 1 == plan.updates:
            losses.append((update + 1, torch.stack(recent).mean().item()))
            recent.clear()
            if not np.isfinite(losses[-1][1]):
                raise CvbError(f"{label}: the loss is not finite by update {update + 1}. Lower the learning rate.")
            if time.monotonic() - saved_at > _SAVE_EVERY:
                save_tensors(unfinished, weights_of(model) | _moments(optimizer), losses=json.dumps(losses))
                saved_at = time.monotonic()
    save_tensors(path, weights_of(model), losses=json.dumps(losses))
    unfinished.unlink(missing_ok=True)


def _ahead(items: Iterator[B]) -> Iterator[B]:
    """The same items, made in another thread while the last ones are in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


def shuffled_batch(size: int, batch_size: int, seed: int, update: int) -> list[int]:
    """The next places in an endless run of shuffled epochs."""
    width = min(batch_size, size)
    return [_epoch(size, seed, at // size)[at % size] for at in range(update * width, (update + 1) * width)]


@lru_cache(2)
def _epoch(size: int, seed: int, number: int) -> list[int]:
    return np.random.default_rng(seed_of(seed, "epoch", number)).permutation(size).tolist()


def _moments(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"optimizer/{number}/{name}": value for number, values in state.items() for name, value in values.items()}


def _resume(model: nn.Module, optimizer: torch.optim.Optimizer, path: Path) -> tuple[int, list[tuple[int, float]]]:
    tensors, notes = load_tensors(path)
    load_weights(model, tensors)
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith("optimizer/"):
            _, number, name = key.split("/")
            state.setdefault(int(number), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    losses = json.loads(notes["losses"])
    return losses[-1][0], losses
