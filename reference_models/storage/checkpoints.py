"""Tensors on disk, as safetensors with a version and a checksum."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmark_builder import CvbError, new_file

FORMAT_VERSION = 1

_CHECKSUM = "crc32"  # its key in the metadata


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata["format_version"] = str(FORMAT_VERSION)
    with new_file(path) as draft:
        draft.touch()
        usual = draft.stat().st_mode  # by the umask; safetensors would leave 0600
        try:
            save_file(plain, draft, metadata | {_CHECKSUM: _checksum(plain, metadata)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        draft.chmod(usual)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors by name, on the CPU, and its metadata. A file of the first release has no checksum."""
    remedy = "Restore it from a copy, or delete its folder and train again."
    try:
        with safe_open(path, "pt") as file:
            metadata, names = dict(file.metadata() or {}), file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, ValueError, RuntimeError) as error:
        raise CvbError(f"{path} is damaged: {error}. {remedy}") from None
    if (stored := metadata.pop(_CHECKSUM, None)) and stored != _checksum(tensors, metadata):
        raise CvbError(f"{path} is damaged: its content does not have its checksum. {remedy}")
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise CvbError(f"{path} has a format version that this cvb does not read. Upgrade cvb.")
    return tensors, metadata


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """Text that changes with the tensors' names or content, and not with their device."""
    crcs = {name: _checksum({name: tensor.detach().cpu().contiguous()}, {}) for name, tensor in tensors.items()}
    return hashlib.sha256(json.dumps(crcs, sort_keys=True).encode()).hexdigest()


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """The CRC-32 of the metadata, and of each tensor's name, type, shape and bytes."""
    crc = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc) if tensor.numel() else crc
    return f"{crc:08x}"


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """What training saves: the trainable parameters, the buffers, and the frozen parameters that the model keeps."""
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
