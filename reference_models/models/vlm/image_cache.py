"""Has a vision-language model encode an image once, however many neighbouring questions are about it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


class ImageCache:
    """It holds the vision tower's outputs for the last batch's images.

    A tower that takes one sequence of all images' patches, as Qwen2-VL's does, is left as it is.
    """

    def __init__(self) -> None:
        self._outputs: dict[bytes, Any] = {}

    @contextmanager
    def serving(self, network: Any) -> Iterator[None]:
        tower = network.get_encoder(modality="image")
        if tower in (network, network.base_model):  # it has none that transformers knows of
            yield
            return
        with mock.patch.object(tower, "forward", partial(self._encode, tower.forward)):
            yield
        if any(weight.requires_grad for weight in tower.parameters()):
            self._outputs = {}

    def _encode(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, Tensor)]
        if not any(one.ndim == 4 for one in tensors) or len({one.shape[:1] for one in tensors}) > 1:
            return forward(*arguments, **options)
        layout = repr(tree_map_only(Tensor, lambda one: f"{one.dtype} {one.shape[1:]}", (arguments, options))).encode()
        keys = [layout + _digest(row) for row in zip(*(one.cpu() for one in tensors), strict=True)]
        outputs = {key: self._outputs[key] for key in keys if key in self._outputs}
        if new := {key: row for row, key in enumerate(keys) if key not in outputs}:
            arguments, options = tree_map_only(Tensor, lambda one: one[list(new.values())], (arguments, options))
            encoded = forward(*arguments, **options)
            outputs |= {key: _row(encoded, row, len(new)) for row, key in enumerate(new)}
        self._outputs = outputs
        return tree_map(lambda *rows: None if rows[0] is None else torch.cat(rows), *map(outputs.get, keys))


def _digest(parts: tuple[Tensor, ...]) -> bytes:
    return b"".join(hashlib.sha256(one.reshape(-1).view(torch.uint8).numpy().data).digest() for one in parts)


def _row(encoded: Any, row: int, rows: int) -> Any:
    return tree_map_only(Tensor, lambda one: one.chunk(rows)[row], encoded)
