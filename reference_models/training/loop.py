"""The one training loop: the schedule, gradient accumulation, clipping, and the log of losses."""

import json
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder.core.console import progress
from reference_models.devices import gpu, processes
from reference_models.devices.runtime import attention_backends, mixed_precision, seed_of
from reference_models.runs.folder import DivergedError
from reference_models.storage.checkpoints import load_tensors, load_weights, save_tensors, trained_weights
from reference_models.training.batches import micro_batches_of, prefetched, split_batch
from reference_models.training.method_state import MethodState
from reference_models.training.monitoring import monitor
from reference_models.training.plan import Plan
from reference_models.training.unfinished import load_unfinished, save_unfinished
from reference_models.training.update_hooks import UpdateHooks, gradient_or_zeros

B = TypeVar("B")
T = TypeVar("T")

_SAVE_EVERY = 120  # seconds
_LOG_EVERY = 20  # updates
_EXPLOSION = 10  # times the first update's loss
_REMEDY = "The run has failed: lower the learning rate, or the weight of a penalty, in a new run."


class _LossLog:
    """This log gathers the losses of the updates, and turns every few of them into one point of the curve.

    The losses stay on the device until a point is made, since reading a loss makes the processor wait for the GPU.
    """

    def __init__(self, points: list[tuple[int, float]], first_and_last: list[float], trained: list[Tensor]) -> None:
        """`points` and `first_and_last` come from an unfinished checkpoint, or are empty.

        The losses are kept on the device of the `trained` weights.
        """
        self.points = points  # pairs of an update's number and the mean loss since the point before
        self._losses_since_point: list[Tensor] = []
        self._time_of_point = time.perf_counter()
        self._first_base_loss: Tensor | float = 0.0  # a base loss is a loss without the extra loss
        self._last_base_losses: deque[Tensor] = deque(maxlen=_LOG_EVERY)
        if first_and_last:
            self._first_base_loss = first_and_last[0]
            self._last_base_losses.extend(trained[0].new_full((_LOG_EVERY,), first_and_last[1], dtype=torch.float32))

    def add(self, loss: Tensor, base_loss: Tensor) -> None:
        """Note one update's loss, with and without the extra loss."""
        if not self._last_base_losses:
            self._first_base_loss = base_loss
        self._last_base_losses.append(base_loss)
        self._losses_since_point.append(loss)

    def make_point(self, updates_done: int, batch_size: int) -> tuple[float, float]:
        """Add a point. Return the mean loss, and the samples per second, since the point before."""
        mean_loss = torch.stack(self._losses_since_point).mean().item()
        self.points.append((updates_done, mean_loss))
        now = time.perf_counter()
        speed = len(self._losses_since_point) * batch_size / (now - self._time_of_point)
        self._losses_since_point = []
        self._time_of_point = now
        return mean_loss, speed

    def first_and_last(self) -> tuple[float, float]:
        """Return the first update's base loss, and the mean base loss of the latest updates."""
        return float(self._first_base_loss), torch.stack(list(self._last_base_losses)).mean().item()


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
    hooks: UpdateHooks | None = None,
    state: MethodState | None = None,
) -> None:
    """Train, and save the weights at `path` with the losses as metadata. If that file exists, load it instead.

    Training that ends diverged saves nothing, and raises a `DivergedError`. Whether the loss has exploded is judged
    without `extra_loss_of`: a strong penalty starts at 0 and then stays large, though it holds the weights.

    On a GPU, `collate` runs in another thread, but never at the same time as `loss_of`, `plan.lr_factor` or the
    `hooks`. So they may share something that is not safe for threads, such as a tokenizer.

    A continual method's `state` is saved and loaded whenever the weights are.
    """
    if path.exists():
        weights, _ = load_tensors(path)
        load_weights(model, weights)
        if state is not None:
            state.load()
        return
    unfinished = path.with_suffix(".partial")
    start = 0
    points: list[tuple[int, float]] = []
    first_and_last: list[float] = []
    if unfinished.exists():
        start, points, first_and_last = load_unfinished(model, optimizer, state, unfinished)
    base_lrs = [group["lr"] for group in optimizer.param_groups]
    trained = _parameters_of(optimizer)
    # The optimizer's `zero_grad` would miss a parameter that is in none of its groups.
    with_gradients = {*trained, *(parameter for parameter in model.parameters() if parameter.requires_grad)}
    rank, process_count = _rank_and_count(plan)
    turn = threading.Lock()
    batches = micro_batches_of(samples, collate, plan, start, rank, process_count)
    ready = prefetched(batches, plan.prefetch if gpu.prefetches() else 0, turn)
    label = f"{path.parent.name}, {path.stem}"
    saved_at = time.monotonic()
    loss_log = _LossLog(points, first_and_last, trained)
    model.train()
    with closing(ready):
        updates = range(start, plan.updates)
        for update in progress(label, " updates", updates, initial=start, total=plan.updates, disable=rank != 0):
            torch.manual_seed(seed_of(plan.seed, update) + rank)
            with turn:
                _set_lr(optimizer, base_lrs, plan, update)
            _drop_gradients(with_gradients)
            loss, base_loss = _accumulate_gradients(ready, loss_of, extra_loss_of, plan, turn, trained)
            if process_count > 1:
                processes.sum_in_place([loss, base_loss, *map(gradient_or_zeros, trained)])
            if hooks is not None:
                with turn:
                    gradients_of = partial(_gradients_on, collate, loss_of, plan)
                    hooked_update = hooks.before(update + 1, plan.updates, gradients_of)
            if plan.clip is not None:
                nn.utils.clip_grad_norm_(trained, plan.clip, foreach=True)
            optimizer.step()
            if hooks is not None:
                with turn:
                    hooks.after(hooked_update)
            loss_log.add(loss, base_loss)

            updates_done = update + 1
            is_last = updates_done == plan.updates
            is_save_due = rank == 0 and time.monotonic() - saved_at > _SAVE_EVERY
            if not (is_last or is_save_due or updates_done % _LOG_EVERY == 0):
                continue
            mean_loss, speed = loss_log.make_point(updates_done, plan.batch_size)
            curves = {"loss": mean_loss, "learning_rate": optimizer.param_groups[0]["lr"], "samples_per_second": speed}
            monitor().progress(path, updates_done, curves)
            if not np.isfinite(mean_loss):
                raise DivergedError(f"{label}: the loss is not finite by update {updates_done}. {_REMEDY}")
            first_loss, last_loss = loss_log.first_and_last()
            if is_last:
                _refuse_diverged(label, first_loss, last_loss, trained)
            if is_save_due:
                save_unfinished(model, optimizer, state, unfinished, loss_log.points, [first_loss, last_loss])
                saved_at = time.monotonic()
    _drop_gradients(with_gradients)  # they take as much memory as the trained weights
    if rank == 0:
        if state is not None:
            state.save()  # first, since the weights' file marks the training as finished
        save_tensors(path, trained_weights(model), losses=json.dumps(loss_log.points))
        monitor().checkpoint()
        unfinished.unlink(missing_ok=True)


def _rank_and_count(plan: Plan) -> tuple[int, int]:
    """Return this process's number among the processes that take part, and how many they are."""
    if not plan.distributed:
        return 0, 1
    return processes.rank(), processes.count()


def _drop_gradients(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _set_lr(optimizer: torch.optim.Optimizer, base_lrs: Sequence[float], plan: Plan, update: int) -> None:
    """Give each of the optimizer's groups its learning rate for this update."""
    if plan.set_lr is not None:
        plan.set_lr(update)
        return
    lr_factor = plan.lr_factor(update)
    for group, lr in zip(optimizer.param_groups, base_lrs, strict=True):
        group["lr"] = lr * lr_factor


def _parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    parameters: list[Tensor] = []
    for group in optimizer.param_groups:
        parameters.extend(group["params"])
    return parameters


def _accumulate_gradients(
    micro_batches: Iterator[tuple[B, Tensor | float] | None],
    loss_of: Callable[[B], Tensor],
    extra_loss_of: Callable[[B], Tensor | float],
    plan: Plan,
    turn: threading.Lock,
    trained: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Add up the gradients of one update's micro-batches. Return the update's loss, with and without the extra loss."""
    loss = trained[0].new_zeros((), dtype=torch.float32)
    base_loss = torch.zeros_like(loss)
    for micro_batch in micro_batches:
        if micro_batch is None:
            break
        batch, divisor = micro_batch
        with turn, mixed_precision(plan.mixed_precision):
            base_part = loss_of(batch)
            part = (base_part + extra_loss_of(batch)) / divisor
        part.backward()
        loss += part.detach()  # reading it would make the processor wait for the GPU
        base_loss += base_part.detach() / divisor
    return loss, base_loss


def _gradients_on(
    collate: Callable[[list[T], random.Random], B],
    loss_of: Callable[[B], Tensor],
    plan: Plan,
    weights: Sequence[Tensor],
    samples: Sequence[T],
) -> list[Tensor]:
    """Return the weights' gradients of the mean loss on these samples, computed as an update's. `.grad` is kept.

    No micro-batch is larger than in training. The caller keeps the prefetching thread waiting, and has seeded torch
    alike in all processes, which it is afterwards too.
    """
    rank, process_count = _rank_and_count(plan)
    own_seed = seed_of(torch.initial_seed(), "gradients", rank)
    next_seed = seed_of(torch.initial_seed(), "after gradients")
    micro_batch_size = ceil(plan.batch_size / plan.accumulation / process_count)
    plan = replace(plan, accumulation=ceil(len(samples) / micro_batch_size / process_count))
    micro_batches = split_batch(list(samples), collate, plan, random.Random(own_seed), rank, process_count)

    update_gradients = [weight.grad for weight in weights]
    _drop_gradients(weights)
    torch.manual_seed(own_seed)
    try:
        with torch.enable_grad():
            _accumulate_gradients(micro_batches, loss_of, lambda batch: 0.0, plan, threading.Lock(), weights)
        gradients = [gradient_or_zeros(weight) for weight in weights]
    finally:
        torch.manual_seed(next_seed)
        for weight, gradient in zip(weights, update_gradients, strict=True):
            weight.grad = gradient
    if process_count > 1:
        processes.sum_in_place(gradients)
    return gradients


def _refuse_diverged(label: str, first: float, last: float, weights: Sequence[Tensor]) -> None:
    """Raise a `DivergedError` if the loss has exploded, or if a weight is not finite.

    `first` is the first update's loss, and `last` the mean loss of the last updates. A loss that has exploded and come
    down again does no harm.
    """
    if last > _EXPLOSION * max(1, abs(first)):
        raise DivergedError(f"{label}: the loss has exploded, from {first:.3g} to {last:.3g} at the end. {_REMEDY}")
    if not torch.stack([weight.isfinite().all() for weight in weights]).all():
        raise DivergedError(f"{label}: the last update has left weights that are not finite. {_REMEDY}")
