"""The trainer for the models that learn from all training categories together, and are then tuned."""

import random
from math import ceil, comb
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from reference_models.fewshot.data.examples import Batch, Examples
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.networks.selfsup import ROTATED, SelfSup
from reference_models.settings.types import Settings
from reference_models.training.loop import fit
from reference_models.training.plan import Plan

_CHECK_EVERY = 300  # updates between two checks of the validation loss
_PATIENCE = 10  # checks without a better loss that leave the rate as it is
_CHECKED = 512  # the most held-out examples that a check reads


def pretrain(
    model: VqgNetwork, training: Examples, held_out: Examples, settings: Settings, seed: int, path: Path
) -> None:
    """Train the network on batches of the training examples, and save it at `path`.

    The learning rate is multiplied by `pretraining.on_plateau` whenever the held-out loss has stopped falling.
    """
    pretraining = settings.pretraining

    def collate(rows: list[int], rng: random.Random) -> list[Batch]:
        if not isinstance(model, SelfSup):
            return [training.batch(rows)]
        support, query = training.tasks.draw(settings.tasks, rng)
        return [training.batch(support + query), training.batch(rows)]

    def loss_of(batches: list[Batch]) -> Tensor:
        loss = model(batches[0])
        if isinstance(model, SelfSup):
            loss = loss + model.rotation_loss(batches[1].images)
        return loss

    updates_per_epoch: float
    if isinstance(model, SelfSup):  # its epoch has a task for each set of categories
        batch_size = ROTATED
        category_count = len(training.tasks.categories(settings.tasks))
        updates_per_epoch = comb(category_count, settings.tasks.ways)
    else:
        batch_size = pretraining.batch_size
        updates_per_epoch = len(training) / batch_size

    # The schedule's state is kept with the weights, so that a resumed run has it.
    plateau = nn.Buffer(torch.tensor([torch.inf, 0, 1], dtype=torch.float64))
    model.plateau = plateau

    def lr_factor(update: int) -> float:
        state = plateau.tolist()
        is_check_due = update % _CHECK_EVERY == _CHECK_EVERY - 1
        if is_check_due and pretraining.on_plateau < 1 and len(held_out) > 0:
            state = _after_check(state, _validation_loss(model, held_out), pretraining.on_plateau)
            plateau.copy_(plateau.new_tensor(state))
        _, _, factor = state
        return factor

    optimizer = torch.optim.Adam(model.parameters(), pretraining.lr, weight_decay=pretraining.weight_decay, fused=True)
    updates = ceil(pretraining.epochs * updates_per_epoch)
    plan = Plan(updates, batch_size, seed, lr_factor=lr_factor, mixed_precision=False)
    fit(model, optimizer, range(len(training)), collate, loss_of, plan, path)
    del model.plateau


def _after_check(state: list[float], loss: float, on_plateau: float) -> list[float]:
    """Return the schedule's next state: the best loss, the checks since then, and the factor on the learning rate."""
    best_loss, checks_waited, factor = state
    factor_holder = torch.optim.SGD([torch.zeros(())], lr=factor)
    schedule = ReduceLROnPlateau(factor_holder, factor=on_plateau, patience=_PATIENCE, threshold=0, eps=0)
    schedule.load_state_dict({"best": best_loss, "num_bad_epochs": checks_waited})
    schedule.step(loss)
    return [schedule.best, schedule.num_bad_epochs, factor_holder.param_groups[0]["lr"]]


def _validation_loss(model: VqgNetwork, held_out: Examples) -> float:
    """Return the loss on at most `_CHECKED` evenly spread examples, and leave the model in training mode."""
    stride = ceil(len(held_out) / _CHECKED)
    model.eval()
    with torch.no_grad():
        loss = model(held_out.batch(range(0, len(held_out), stride))).item()
    model.train()
    return loss
