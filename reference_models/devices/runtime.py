"""The device, its precision, and seeds."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from platform import python_version
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import benchmark_builder as cvb
from reference_models.devices import processes

log = logging.getLogger("benchmark_builder.models")

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "timm", "tokenizers", "numpy")
# Not cuDNN's, which torch prefers on an H100: it makes a new plan for every new length, and each batch has its own.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def device() -> torch.device:
    """Return this process's GPU, or the CPU if there is no GPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    gpu_number = processes.local_rank()
    if gpu_number is None:
        return torch.device("cuda")
    return torch.device(f"cuda:{gpu_number}")


def to_device(batch: Any) -> Any:
    """Return the batch on the device. A batch is a tensor, or a tuple, list, dictionary or dataclass of tensors.

    The function does not wait until a copy to a GPU is complete.
    """
    if not torch.cuda.is_available():
        return batch
    if isinstance(batch, torch.Tensor):
        return batch.pin_memory().to(device(), non_blocking=True) if batch.is_cpu else batch
    if isinstance(batch, Mapping):
        return type(batch)({key: to_device(value) for key, value in batch.items()})  # type: ignore[call-arg]
    if isinstance(batch, list | tuple):
        from_items = getattr(batch, "_make", type(batch))  # a named tuple has `_make`
        return from_items(to_device(item) for item in batch)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return dataclasses.replace(batch, **to_device(vars(batch)))
    return batch


@contextmanager
def attention_backends() -> Iterator[None]:
    """Within the block, or the decorated function, attention chooses among the backends that suit cvb's batches.

    The block must enclose the backward pass too. Gradient checkpointing computes the forward pass again there, and
    fails if attention then takes another backend.
    """
    with sdpa_kernel(_ATTENTION):
        yield


@contextmanager
def mixed_precision(wanted: bool = True) -> Iterator[None]:
    """Within the block, compute in bfloat16 if that is `wanted` and the GPU has it. bfloat16 needs no loss scaling."""
    with torch.autocast(device().type, torch.bfloat16, enabled=wanted and _gpu_has_bfloat16()):
        yield


def in_float32(head: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """Return `head(*inputs)`, computed in float32 even within `mixed_precision`.

    Use this for a model's last layer. bfloat16 has steps of 0.5 near -100, where GPT-2's logits lie.
    """
    with torch.autocast(device().type, enabled=False):
        float_inputs = [tensor.float() for tensor in inputs]
        return head(*float_inputs)


def precision_name(mixed: bool = True) -> str:
    """Return the name that stored files use for the precision within `mixed_precision(mixed)`."""
    return "mixed bfloat16" if mixed and _gpu_has_bfloat16() else "float32"


def fastest_dtype() -> torch.dtype:
    """Return the type for frozen weights: bfloat16 if the GPU or processor has instructions for it, else float32."""
    has_bfloat16 = _gpu_has_bfloat16() if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _gpu_has_bfloat16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def seed_of(*parts: object) -> int:
    """Return a 32-bit seed for the draw that `parts` describe.

    With a seed for each draw there is no generator's state to save, and a run resumes exactly.
    """
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def environment(mixed: bool) -> dict[str, Any]:
    """Return the versions, device and precision that a run records. `mixed` says whether it uses `mixed_precision`."""
    versions = {"cvb": cvb.__version__, "python": python_version()}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    return {
        "versions": versions,
        "device": torch.cuda.get_device_name(device()) if torch.cuda.is_available() else "cpu",
        "processes": processes.count(),
        "precision": precision_name(mixed),
    }
