"""The episodic trainer: MAML (Finn, Abbeel and Levine, 2017) on every trainable weight, for many tasks at once."""

import math
import random
from copy import deepcopy
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

from reference_models.devices import gpu
from reference_models.fewshot.data.examples import Batch, Examples
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.settings import Meta, Tasks
from reference_models.fewshot.training.stacking import Stacked, losses, repeated, trained
from reference_models.settings.types import Settings
from reference_models.training.loop import fit
from reference_models.training.plan import Plan

StackedTasks = tuple[Batch, Batch]  # supports and queries, each with a first axis for the tasks


def meta_train(
    model: VqgNetwork, training: Examples, held_out: Examples, settings: Settings, seed: int, path: Path
) -> None:
    """Train the network on tasks drawn from the training examples, and save it at `path`."""
    meta = settings.meta

    def collate(task_numbers: list[int], rng: random.Random) -> list[StackedTasks]:
        return draw_tasks(training, settings.tasks, len(task_numbers), rng)

    at_once = meta.at_once or tasks_that_fit(model, training, settings)
    chunks = math.ceil(meta.tasks / at_once)
    optimizer = torch.optim.Adam(model.parameters(), meta.lr, fused=True)
    plan = Plan(
        meta.epochs * meta.steps,
        meta.tasks,
        seed,
        set_lr=CosineAnnealingWarmRestarts(optimizer, meta.steps).step,
        accumulation=chunks,
        mixed_precision=False,
        prefetch=2,
    )
    fit(model, optimizer, range(meta.tasks), collate, partial(_mean_loss, model, meta), plan, path)


def tasks_that_fit(model: VqgNetwork, training: Examples, settings: Settings) -> int:
    """Return how many of an update's tasks the device can compute together."""

    def trial(count: int) -> None:
        tasks = draw_tasks(training, settings.tasks, count, random.Random(0))
        loss = _mean_loss(deepcopy(model).train(), settings.meta, tasks)
        loss.backward()

    return min(settings.meta.tasks, gpu.how_many_fit(trial))


def _mean_loss(model: VqgNetwork, meta: Meta, groups: list[StackedTasks]) -> Tensor:
    return torch.cat([meta_losses(model, support, query, meta) for support, query in groups]).mean()


def draw_tasks(training: Examples, shape: Tasks, count: int, rng: random.Random) -> list[StackedTasks]:
    """Draw `count` tasks, and return them in order, in stacks.

    A small category gives fewer queries, so only neighbours with the same number of queries are stacked.
    """
    tasks = [training.tasks.draw(shape, rng) for _ in range(count)]
    stacks: list[StackedTasks] = []
    for _, neighbours in groupby(tasks, lambda task: len(task[1])):
        supports, queries = zip(*neighbours, strict=True)
        stacks.append((training.stacked(supports), training.stacked(queries)))
    return stacks


def meta_losses(model: VqgNetwork, support: Batch, query: Batch, meta: Meta) -> Tensor:
    """Return each task's loss on its queries after plain SGD on its support.

    The losses are a function of the weights before those steps, so their gradient reaches the model.
    """
    task_count, support_size = support.questions.shape[:2]
    weights = repeated(trained(model), task_count)
    rate = meta.inner_lr / support_size
    statistics = {name: buffer.new_zeros(task_count, *buffer.shape) for name, buffer in model.named_buffers()}
    for _ in range(meta.inner_steps):
        loss = losses(model, weights | statistics, support).sum()
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=not meta.first_order)
        weights = {
            name: weights[name].sub(gradient, alpha=rate) for name, gradient in zip(weights, gradients, strict=True)
        }
    query_losses = losses(model, weights | statistics, query)
    _update_batch_norms(model, statistics, meta.inner_steps + 1)
    return query_losses


@torch.no_grad()
def _update_batch_norms(model: VqgNetwork, statistics: Stacked, passes: int) -> None:
    """Leave the running statistics as if the tasks had come one by one. Each task's own statistics began at zero."""
    for prefix, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm1d) and norm.momentum:
            kept = (1 - norm.momentum) ** passes  # the share of a statistic that is left after one task
            for name, buffer in norm.named_buffers():
                added = statistics[f"{prefix}.{name}"]
                if buffer.is_floating_point():
                    ages = torch.arange(len(added) - 1, -1, -1, device=added.device, dtype=added.dtype)
                    buffer.addmv_(added.T, kept**ages, beta=kept ** len(added))
                else:
                    buffer.add_(added.sum())
