"""The trainer for the models that learn from all training categories together, and are then tuned."""

import random
from math import ceil, comb
from pathlib import Path

import torch
from torch import Tensor, nn

from reference_models.fewshot.data.examples import Batch, Examples
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.networks.selfsup import ROTATED, SelfSup
from reference_models.settings.types import Settings
from reference_models.training.loop import Plan, fit

_CHECK_EVERY, _PATIENCE, _CHECKED = 300, 10, 512


def pretrain(
    model: VqgNetwork, training: Examples, held_out: Examples, settings: Settings, seed: int, path: Path
) -> None:
    own = settings.pretraining

    def collate(rows: list[int], rng: random.Random) -> list[Batch]:
        if not isinstance(model, SelfSup):
            return [training.batch(rows)]
        support, query = training.tasks.draw(settings.tasks, rng)
        return [training.batch(support + query), training.batch(rows)]

    def loss_of(batches: list[Batch]) -> Tensor:
        return model(batches[0]) + (model.rotation_loss(batches[1].images) if isinstance(model, SelfSup) else 0)

    size, epoch = own.batch_size, len(training) / own.batch_size
    if isinstance(model, SelfSup):  # its epoch has a task for each set of categories
        size, epoch = ROTATED, comb(len(training.tasks.categories(settings.tasks)), settings.tasks.ways)

    # Kept with the weights, so that a resumed run has it.
    model.plateau = plateau = nn.Buffer(torch.tensor([torch.inf, 0, 1], dtype=torch.float64))

    def lr_factor(update: int) -> float:
        best, waited, factor = plateau.tolist()
        if update % _CHECK_EVERY == _CHECK_EVERY - 1 and own.on_plateau < 1 and len(held_out):
            with torch.no_grad():
                loss = model.eval()(held_out.batch(range(0, len(held_out), ceil(len(held_out) / _CHECKED)))).item()
            model.train()
            best, waited = min(best, loss), 0 if loss < best else waited + 1
            if waited > _PATIENCE:
                waited, factor = 0, factor * own.on_plateau
            plateau.copy_(plateau.new_tensor([best, waited, factor]))
        return factor

    optimizer = torch.optim.Adam(model.parameters(), own.rate, weight_decay=own.weight_decay, fused=True)
    plan = Plan(ceil(own.epochs * epoch), size, seed, lr_factor=lr_factor, mixed_precision=False)
    fit(model, optimizer, range(len(training)), collate, loss_of, plan, path)
    del model.plateau
