"""The device, seeds, and pretrained weights."""

import hashlib
import logging
import sys
from typing import Any

import torch

from benchmark_builder import CvbError

log = logging.getLogger("benchmark_builder.models")


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_device(tensor: torch.Tensor) -> torch.Tensor:
    """From pinned memory, a copy to the GPU is queued and not waited for."""
    return tensor.pin_memory().to(device(), non_blocking=True) if torch.cuda.is_available() else tensor


def mixed_precision(wanted: bool = True) -> torch.autocast:
    """bfloat16 on a GPU that has it. It needs no loss scaling."""
    enabled = wanted and torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device().type, torch.bfloat16, enabled=enabled)


def fastest_dtype() -> torch.dtype:
    """For a frozen encoder: bfloat16 on a GPU or a processor that has instructions for it, else float32."""
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def seed_of(*parts: object) -> int:
    """Every draw is seeded by what it is for. With no generator's state to save, a resumed run equals a whole one."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def pretrained(kind: str, name: str, **options: Any) -> Any:
    """A model or tokenizer from the hub or a folder, by its `transformers` class. Never from a pickle."""
    import transformers

    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        weights = {"use_safetensors": True, "dtype": torch.float32} if "Model" in kind else {}
        return getattr(transformers, kind).from_pretrained(name, **weights, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CvbError(f"Cannot load {name}: {reason}\nName a folder that holds it, or use --preset tiny.") from None
