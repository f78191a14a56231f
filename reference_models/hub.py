"""Loads pretrained models from the Hugging Face hub or a folder, and keeps track of their revisions."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from benchmark_builder import CvbError

_PINNED: ContextVar[tuple[dict[str, str], Callable[[], None]]] = ContextVar("revisions")


@contextmanager
def pinned(revisions: dict[str, str], on_new: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Within the block, a model named in `revisions` loads at that commit. Any other is added, and `on_new` called.

    A checkpoint holds only the trained weights, so it needs the very base model that it was trained on.
    """
    token = _PINNED.set((revisions, on_new))
    try:
        yield
    finally:
        _PINNED.reset(token)


def pretrained(kind: str, name: str, dtype: torch.dtype = torch.float32, **options: Any) -> Any:
    """A model, tokenizer or processor, by the name of its `transformers` class. Weights never come from a pickle."""
    import transformers

    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    folder = Path(name).expanduser()
    if "Model" in kind:
        # On a GPU, transformers would otherwise download compiled kernels from the hub, at no pinned revision.
        options |= {"use_safetensors": True, "dtype": dtype, "use_kernels": False}
    options |= {"trust_remote_code": False} if kind.startswith("Auto") else {}
    try:
        if folder.is_dir():
            return getattr(transformers, kind).from_pretrained(folder, **options)
        return getattr(transformers, kind).from_pretrained(name, revision=revision_of(name), **options)
    except (OSError, ValueError, ImportError) as error:
        raise cannot_load(name, error) from None


def revision_of(name: str) -> str | None:
    """The commit at which a model loads: the pinned one, else the latest, which is then pinned. None for a folder."""
    import transformers

    if Path(name).expanduser().is_dir():
        return None
    try:
        config = transformers.utils.cached_file(name, "config.json", revision=_pinned_revision(name))
    except (OSError, ValueError) as error:
        raise cannot_load(name, error) from None
    revision = Path(config).parent.name
    _note(name, revision)
    return revision


def download(name: str, files: list[str]) -> Path:
    """The folder that holds these files of a model on the hub."""
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, revision=_pinned_revision(name), allow_patterns=files))
    _note(name, folder.name)
    return folder


def cannot_load(name: str, error: Exception) -> CvbError:
    """The error for the user. A gated model and a missing package each have their own remedy."""
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return CvbError(
            f"Cannot load {name}: it is gated. Ask for access at https://huggingface.co/{name}, and then log in with "
            "`hf auth login`, or set HF_TOKEN."
        )
    if isinstance(error, ImportError):
        return CvbError(f"Cannot load {name}, which needs another package: {' '.join(str(error).split())}")
    reason = str(error).strip().partition("\n")[0]
    return CvbError(f"Cannot load {name}: {reason}\nName a folder that holds it, or use --preset tiny.")


def _pinned_revision(name: str) -> str | None:
    return current[0].get(name) if (current := _PINNED.get(None)) else None


def _note(name: str, revision: str) -> None:
    if (current := _PINNED.get(None)) and name not in current[0]:
        revisions, on_new = current
        revisions[name] = revision
        on_new()
