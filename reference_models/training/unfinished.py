"""The checkpoint of unfinished training, which holds all that resuming needs."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from reference_models.storage.checkpoints import load_tensors, load_weights, save_tensors, trained_weights
from reference_models.training.method_state import MethodState
from reference_models.training.monitoring import monitor

_OPTIMIZER = "optimizer/"  # begins the names of the optimizer's state in an unfinished checkpoint


def _optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Return the optimizer's tensors, under names such as `optimizer/0/exp_avg`."""
    tensors: dict[str, Tensor] = {}
    for index, values in optimizer.state_dict()["state"].items():
        for name, value in values.items():
            tensors[f"{_OPTIMIZER}{index}/{name}"] = value
    return tensors


def save_unfinished(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    state: MethodState | None,
    path: Path,
    losses: list[tuple[int, float]],
    first_and_last: list[float],
) -> None:
    """Write an unfinished checkpoint, which `load_unfinished` loads."""
    state_tensors, metadata = ({}, {}) if state is None else state.pack()
    tensors = trained_weights(model) | _optimizer_state(optimizer) | state_tensors
    save_tensors(path, tensors, losses=json.dumps(losses), first_and_last=json.dumps(first_and_last), **metadata)
    monitor().checkpoint()


def load_unfinished(
    model: nn.Module, optimizer: torch.optim.Optimizer, state: MethodState | None, path: Path
) -> tuple[int, list[tuple[int, float]], list[float]]:
    """Load an unfinished checkpoint.

    Return the updates done, the log of (update, loss), and the first and the latest loss without the extra loss.
    """
    tensors, metadata = load_tensors(path)
    load_weights(model, tensors)
    if state is not None:
        state.unpack(tensors, metadata)
    optimizer_state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith(_OPTIMIZER):
            _, index, name = key.split("/")
            optimizer_state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    losses = json.loads(metadata["losses"])
    first_and_last = json.loads(metadata.get("first_and_last", "[]"))  # an earlier release has stored none
    updates_done, _ = losses[-1]
    return updates_done, losses, first_and_last
