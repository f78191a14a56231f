"""Tensors on disk, as safetensors with a version."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmark_builder import CvbError, new_file

FORMAT_VERSION = 1


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    with new_file(path) as draft:
        try:
            plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            save_file(plain, draft, {"format_version": str(FORMAT_VERSION), **metadata})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors by name, on the CPU, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if int(metadata.get("format_version", 0)) != FORMAT_VERSION:
                raise CvbError(f"{path} has a format version that this cvb does not read. Upgrade cvb.")
            return {name: file.get_tensor(name).clone() for name in names}, metadata
    except SafetensorError as error:
        raise CvbError(f"{path} is damaged: {error}") from None


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """What a checkpoint holds: the trainable parameters, the buffers, and the frozen parameters that the model keeps.

    The other frozen parameters are pretrained, and come back when the model is built.
    """
    kept = set(getattr(model, "frozen_to_keep", list)())
    return {
        name: tensor
        for name, tensor in _all_weights(model).items()
        if tensor.requires_grad or tensor in kept or not isinstance(tensor, nn.Parameter)
    }


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], strict: bool = False) -> None:
    """Copy a checkpoint's weights into the model. A missing one is an error, and with `strict` so is a surplus one."""
    own = _all_weights(model)
    problems = [f"it lacks {name}" for name in trained_weights(model) if name not in weights]
    problems += [f"the model has no {name}" for name in weights if strict and name not in own]
    problems += [f"they differ in {name}" for name in weights if name in own and own[name].shape != weights[name].shape]
    if problems:
        raise CvbError(f"The checkpoint does not fit the model: {problems[0]}.")
    for name in own.keys() & weights.keys():
        own[name].data.copy_(weights[name])


def _all_weights(model: nn.Module) -> dict[str, Tensor]:
    """Tied weights only once, and no buffer that a library derives: those change with its version."""
    stored = model.state_dict()
    return dict(model.named_parameters()) | {name: one for name, one in model.named_buffers() if name in stored}
