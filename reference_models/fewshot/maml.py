"""The episodic trainer: MAML (Finn, Abbeel and Levine, 2017) on every trainable weight."""

import math
import random
from pathlib import Path

import torch
from torch import Tensor
from torch.func import functional_call

from reference_models.config_types import Settings
from reference_models.fewshot.examples import Batch, Examples
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.settings import Meta
from reference_models.loop import Plan, fit


def meta_train(
    model: VqgNetwork, training: Examples, held_out: Examples, settings: Settings, seed: int, path: Path
) -> None:
    """Train the network on tasks drawn from the training examples, and save it at `path`."""
    meta = settings.meta

    def task(_: list[int], rng: random.Random) -> list[Batch]:
        return list(map(training.batch, training.tasks.draw(settings.tasks, rng)))

    def loss_of(task: list[Batch]) -> Tensor:
        return meta_loss(model, task[0], task[1], meta)

    def cosine(update: int) -> float:
        return (1 + math.cos(math.pi * (update % meta.updates) / meta.updates)) / 2

    plan = Plan(
        meta.epochs * meta.updates, meta.tasks, seed, lr_factor=cosine, accumulation=meta.tasks, mixed_precision=False
    )
    fit(
        model, torch.optim.Adam(model.parameters(), meta.rate, fused=True), range(meta.tasks), task, loss_of, plan, path
    )


def meta_loss(model: VqgNetwork, support: Batch, query: Batch, meta: Meta) -> Tensor:
    """The loss on the queries after plain SGD on the support, as a function of the weights before it."""
    weights: dict[str, Tensor] = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    rate = meta.inner_rate / len(support.questions)
    for _ in range(meta.inner_steps):
        loss = functional_call(model, weights, (support,))
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=not meta.first_order)
        weights = {name: weights[name].sub(step, alpha=rate) for name, step in zip(weights, gradients, strict=True)}
    return functional_call(model, weights, (query,))
