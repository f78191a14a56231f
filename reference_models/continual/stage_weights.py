"""One state of the model for each stage: what is scored is what is saved, resumed and predicted from."""

import json
from pathlib import Path

from torch import nn

from reference_models.storage.checkpoints import checksum, load_tensors, load_weights, save_tensors, trained_weights

_TRAINABLE = "trainable"  # in the metadata of a checkpoint that `save_final` has written: the parameters' names


class BuiltWeights:
    """This records the weights that building the model gives, which a checkpoint need not hold."""

    def __init__(self, model: nn.Module) -> None:
        with_values = [parameter for parameter in model.parameters() if not nn.parameter.is_lazy(parameter)]
        self._checksums = {parameter: checksum({"": parameter}) for parameter in with_values}
        self.trainable = {parameter for parameter in model.parameters() if parameter.requires_grad}

    def has(self, parameter: nn.Parameter) -> bool:
        """Return whether the parameter is one of the built ones, and still has the values that it was built with."""
        return parameter in self._checksums and self._checksums[parameter] == checksum({"": parameter})


def save_final(model: nn.Module, path: Path, built: BuiltWeights) -> None:
    """Write a stage's checkpoint again, if a method has changed the weights since training, or frozen any."""
    weights = trained_weights(model)
    for name, parameter in model.named_parameters():
        if name not in weights and not built.has(parameter):
            weights[name] = parameter
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    stored, metadata = load_tensors(path)
    if checksum(weights) != checksum(stored) or set(trainable.values()) != built.trainable:
        new_metadata = metadata | {_TRAINABLE: json.dumps(list(trainable))}
        save_tensors(path, weights, **new_metadata)


def is_final(path: Path) -> bool:
    """Return whether `save_final` has written this checkpoint, so that nothing is left to do to the weights."""
    if not path.exists():
        return False
    _, metadata = load_tensors(path)
    return _TRAINABLE in metadata


def load_stage(model: nn.Module, path: Path) -> None:
    """Give the model a stage's weights, and freeze the weights that were frozen at the stage's end."""
    weights, metadata = load_tensors(path)
    if _TRAINABLE in metadata:
        trainable = set(json.loads(metadata[_TRAINABLE]))
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in trainable)
    load_weights(model, weights, strict=True)
