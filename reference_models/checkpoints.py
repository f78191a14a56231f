"""Tensors on disk, as safetensors with a version."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmark_builder import CvbError, new_file

FORMAT_VERSION = 1


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    with new_file(path) as draft:
        try:
            plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            save_file(plain, draft, {"format_version": str(FORMAT_VERSION), **notes})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """With the notes."""
    try:
        with safe_open(path, "pt") as file:
            notes, names = file.metadata() or {}, file.keys()
            if int(notes.get("format_version", 0)) != FORMAT_VERSION:
                raise CvbError(f"{path} has a format version that this cvb does not read. Upgrade cvb.")
            return {name: file.get_tensor(name).clone() for name in names}, notes
    except SafetensorError as error:
        raise CvbError(f"{path} is damaged: {error}") from None


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Tied weights only once, and no buffer that a library derives: those change with its version."""
    stored = model.state_dict()
    return dict(model.named_parameters()) | {name: one for name, one in model.named_buffers() if name in stored}


def load_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    for name, tensor in weights_of(model).items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise CvbError(f"The checkpoint does not fit the model: they differ in {name}.")
        tensor.data.copy_(weights[name])
