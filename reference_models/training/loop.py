"""The one training loop: schedule, gradient accumulation, clipping, the log of losses, and resuming."""

import json
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder import progress
from reference_models.devices import gpu, processes
from reference_models.devices.runtime import attention_backends, mixed_precision, seed_of
from reference_models.runs.record import DivergedError
from reference_models.storage.checkpoints import load_tensors, load_weights, save_tensors, trained_weights
from reference_models.training.monitoring import monitor

B = TypeVar("B")
T = TypeVar("T")

_SAVE_EVERY = 120  # seconds
_LOG_EVERY = 20  # updates
_EXPLOSION = 10  # times the first update's loss
_REMEDY = "The run has failed: lower the learning rate, or the weight of a penalty, in a new run."
_OPTIMIZER = "optimizer/"  # begins the names of the optimizer's state in an unfinished checkpoint


@dataclass(frozen=True)
class Plan:
    updates: int
    batch_size: int  # samples per update, over all micro-batches and processes
    seed: int
    clip: float | None = None  # the gradient's largest norm
    lr_factor: Callable[[int], float] = lambda update: 1.0  # on each parameter group's learning rate
    accumulation: int = 1  # micro-batches per update and process
    mixed_precision: bool = True
    batch: Callable[[int], list[int]] | None = None  # an update's sample indices, if not from shuffled epochs
    distributed: bool = False  # whether all processes take part
    prefetch: int = 4  # micro-batches that wait on the GPU
    # From a batch and its number of samples to how many terms its loss is the mean of. By default, its samples.
    loss_terms: Callable[[Any, int], Tensor | int] | None = None


@attention_backends()
def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    samples: Sequence[T],
    collate: Callable[[list[T], random.Random], B],
    loss_of: Callable[[B], Tensor],
    plan: Plan,
    path: Path,
    extra_loss_of: Callable[[B], Tensor | float] = lambda batch: 0.0,
) -> None:
    """Train, and save the weights at `path` with the losses as metadata. If they are there, load them instead.

    Training that ends diverged saves nothing, and raises a `DivergedError`. Whether the loss has exploded is judged
    without `extra_loss_of`: a strong penalty starts at 0 and then stays large, though it holds the weights.

    On a GPU, `collate` runs in another thread, but never at the same time as `loss_of` or `plan.lr_factor`. So they
    may share something that is not safe for threads, such as a tokenizer.
    """
    if path.exists():
        load_weights(model, load_tensors(path)[0])
        return
    unfinished = path.with_suffix(".partial")
    start = 0
    losses: list[tuple[int, float]] = []
    judged: list[float] = []
    if unfinished.exists():
        start, losses, judged = _resume(model, optimizer, unfinished)
    base_lrs = [group["lr"] for group in optimizer.param_groups]
    trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    rank, count = (processes.rank(), processes.count()) if plan.distributed else (0, 1)
    batches = _micro_batches(samples, collate, plan, start, rank, count)
    turn = threading.Lock()
    ready = _prefetched(batches, plan.prefetch if gpu.prefetches() else 0, turn)
    label, recent, saved_at = f"{path.parent.name}, {path.stem}", [], time.monotonic()
    bar = {"initial": start, "total": plan.updates, "disable": bool(rank)}
    logged_at = time.perf_counter()
    first: Tensor | float | None = None  # the first update's loss, without the extra loss
    last: deque[Tensor] = deque(maxlen=_LOG_EVERY)  # likewise, the latest updates'
    if judged:
        first = judged[0]
        last.extend(trained[0].new_full((_LOG_EVERY,), judged[1], dtype=torch.float32))
    model.train()
    with closing(ready):
        for update in progress(label, " updates", range(start, plan.updates), **bar):
            torch.manual_seed(seed_of(plan.seed, update) + rank)
            with turn:
                factor = plan.lr_factor(update)
            loss = trained[0].new_zeros((), dtype=torch.float32)
            own_loss = torch.zeros_like(loss)
            for group, lr in zip(optimizer.param_groups, base_lrs, strict=True):
                group["lr"] = lr * factor
            optimizer.zero_grad()
            for batch, divisor in iter(partial(next, ready), None):
                with turn, mixed_precision(plan.mixed_precision):
                    own_part = loss_of(batch)
                    part = (own_part + extra_loss_of(batch)) / divisor
                part.backward()
                loss += part.detach()  # reading it would make the processor wait for the GPU
                own_loss += own_part.detach() / divisor
            if count > 1:
                processes.sum_in_place([loss, own_loss, *map(_gradient, trained)])
            if plan.clip is not None:
                nn.utils.clip_grad_norm_(trained, plan.clip, foreach=True)
            optimizer.step()

            recent.append(loss)
            last.append(own_loss)
            first = own_loss if first is None else first
            is_due = not rank and time.monotonic() - saved_at > _SAVE_EVERY
            if is_due or (update + 1) % _LOG_EVERY == 0 or update + 1 == plan.updates:
                losses.append((update + 1, torch.stack(recent).mean().item()))
                speed = len(recent) * plan.batch_size / ((now := time.perf_counter()) - logged_at)
                curves = {"loss": losses[-1][1], "learning_rate": base_lrs[0] * factor, "samples_per_second": speed}
                monitor().progress(path, update + 1, curves)
                recent, logged_at = [], now
                if not np.isfinite(losses[-1][1]):
                    raise DivergedError(f"{label}: the loss is not finite by update {update + 1}. {_REMEDY}")
                judged = [float(first), torch.stack([*last]).mean().item()]
                if update + 1 == plan.updates:
                    _refuse_diverged(label, judged[0], judged[1], trained)
                if is_due:
                    state = trained_weights(model) | _optimizer_state(optimizer)
                    save_tensors(unfinished, state, losses=json.dumps(losses), first_and_last=json.dumps(judged))
                    monitor().checkpoint()
                    saved_at = time.monotonic()
    optimizer.zero_grad()  # the gradients take as much memory as the trained weights
    if not rank:
        save_tensors(path, trained_weights(model), losses=json.dumps(losses))
        monitor().checkpoint()
        unfinished.unlink(missing_ok=True)


def _refuse_diverged(label: str, first: float, last: float, weights: Sequence[Tensor]) -> None:
    """`last` is the mean loss of the last updates. A loss that has exploded and come down again does no harm."""
    if last > _EXPLOSION * max(1, abs(first)):
        raise DivergedError(f"{label}: the loss has exploded, from {first:.3g} to {last:.3g} at the end. {_REMEDY}")
    if not torch.stack([weight.isfinite().all() for weight in weights]).all():
        raise DivergedError(f"{label}: the last update has left weights that are not finite. {_REMEDY}")


def _micro_batches(
    samples: Sequence[T], collate: Callable[[list[T], random.Random], B], plan: Plan, start: int, rank: int, count: int
) -> Iterator[tuple[B, Tensor | float] | None]:
    """This process's micro-batches, each with the number that divides its loss. None ends an update."""
    indices, parts = plan.batch or partial(shuffled_batch, len(samples), plan.batch_size, plan.seed), plan.accumulation
    for update in range(start, plan.updates):
        rng, batch = random.Random(seed_of(plan.seed, update) + rank), [samples[at] for at in indices(update)]
        own = list(filter(None, (batch[at :: parts * count] for at in range(rank, parts * count, count))))
        if plan.loss_terms is None or len(own) < 2:
            for part in own:
                yield collate(part, rng), len(batch) / len(part)
        else:
            collated = [collate(part, rng) for part in own]
            terms = [plan.loss_terms(one, len(part)) for one, part in zip(collated, own, strict=True)]
            all_terms = sum(terms) * len(batch) / sum(map(len, own))  # other processes' samples are taken to be alike
            for one, its_terms in zip(collated, terms, strict=True):
                yield one, all_terms / its_terms
        yield None


def _prefetched(items: Iterator[T], ahead: int, turn: threading.Lock) -> Generator[T | None, None, None]:
    """The same items. Up to `ahead` of them are made in advance, by another thread that holds `turn` meanwhile.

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
    """The indices of an update's samples, out of `size`, in an endless series of shuffled epochs."""
    width = min(batch_size, size)
    return [_epoch(size, seed, at // size)[at % size] for at in range(update * width, (update + 1) * width)]


@lru_cache(2)
def _epoch(size: int, seed: int, number: int) -> list[int]:
    return np.random.default_rng(seed_of(seed, "epoch", number)).permutation(size).tolist()


def _gradient(parameter: Tensor) -> Tensor:
    """Zeros for a parameter that this process's samples did not reach."""
    parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    return parameter.grad


def _optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{_OPTIMIZER}{index}/{name}": value for index, values in state.items() for name, value in values.items()}


def _resume(
    model: nn.Module, optimizer: torch.optim.Optimizer, path: Path
) -> tuple[int, list[tuple[int, float]], list[float]]:
    """Load an unfinished checkpoint.

    Returns the updates done, the log of (update, loss), and the first and the latest loss without the extra loss.
    """
    tensors, metadata = load_tensors(path)
    load_weights(model, tensors)
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith(_OPTIMIZER):
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    losses = json.loads(metadata["losses"])
    first_and_last = json.loads(metadata.get("first_and_last", "[]"))  # an earlier release has stored none
    return losses[-1][0], losses, first_and_last
