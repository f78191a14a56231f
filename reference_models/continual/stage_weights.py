"""One state of the model for each stage: what is scored is what is saved, resumed and predicted from."""

import json
from pathlib import Path

from torch import nn

from reference_models.storage.checkpoints import checksum, load_tensors, load_weights, save_tensors, trained_weights

_TRAINABLE = "trainable"  # in the metadata of a checkpoint that `save_final` has written: the parameters' names


class BuiltWeights:
    """What building the model gives, and so what a checkpoint need not hold."""

    def __init__(self, model: nn.Module) -> None:
        self._checksums = {one: checksum({"": one}) for one in model.parameters() if not nn.parameter.is_lazy(one)}
        self.trainable = {one for one in model.parameters() if one.requires_grad}

    def has(self, parameter: nn.Parameter) -> bool:
        """Whether this is one of the built parameters, with the values that it had."""
        return parameter in self._checksums and self._checksums[parameter] == checksum({"": parameter})


def save_final(model: nn.Module, path: Path, built: BuiltWeights) -> None:
    """Write a stage's checkpoint again, if a method has changed the weights since training, or frozen any."""
    weights = trained_weights(model)
    weights |= {name: one for name, one in model.named_parameters() if name not in weights and not built.has(one)}
    trainable = {name: one for name, one in model.named_parameters() if one.requires_grad}
    stored, metadata = load_tensors(path)
    if checksum(weights) != checksum(stored) or set(trainable.values()) != built.trainable:
        save_tensors(path, weights, **metadata | {_TRAINABLE: json.dumps(list(trainable))})


def is_final(path: Path) -> bool:
    """Whether `save_final` has written this checkpoint, so that nothing is left to do to the weights."""
    return path.exists() and _TRAINABLE in load_tensors(path)[1]


def load_stage(model: nn.Module, path: Path) -> None:
    """Give the model a stage's weights, and freeze those that were frozen at its end."""
    weights, metadata = load_tensors(path)
    if _TRAINABLE in metadata:
        trainable = set(json.loads(metadata[_TRAINABLE]))
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in trainable)
    load_weights(model, weights, strict=True)
