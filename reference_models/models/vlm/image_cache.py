"""Has a vision-language model encode an image once, however many neighbouring questions are about it."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from reference_models.models.vlm.parts import vision_tower


class ImageCache:
    """The cache holds the vision tower's outputs for the last batch's images.

    A tower that takes or returns one sequence of all images' patches, as in Qwen2-VL and Pixtral, is left as it is.
    """

    def __init__(self) -> None:
        self._outputs: dict[bytes, Any] = {}

    @contextmanager
    def serving(self, network: Any) -> Iterator[None]:
        """Within this context, the network's vision tower encodes only the images that the cache lacks."""
        tower = vision_tower(network)
        is_unknown = tower in (network, network.base_model)  # the network has no tower that transformers knows of
        joins_images = "image_sizes" in inspect.signature(tower.forward).parameters
        if is_unknown or joins_images:
            yield
            return
        with mock.patch.object(tower, "forward", partial(self._encode, tower.forward)):
            yield
        if any(weight.requires_grad for weight in tower.parameters()):
            self._outputs = {}

    def _encode(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return what the tower's `forward` would return, but call it only for the images that are not cached."""
        inputs = (arguments, options)
        tensors = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]
        has_images = any(tensor.ndim == 4 for tensor in tensors)
        batch_sizes = {tensor.shape[:1] for tensor in tensors}
        if not has_images or len(batch_sizes) > 1:
            return forward(*arguments, **options)

        keys = _image_keys(inputs, tensors)
        outputs = {key: self._outputs[key] for key in keys if key in self._outputs}
        new_rows = {key: row for row, key in enumerate(keys) if key not in outputs}
        if new_rows:
            rows = list(new_rows.values())
            new_arguments, new_options = tree_map_only(Tensor, lambda tensor: tensor[rows], inputs)
            encoded = forward(*new_arguments, **new_options)
            for row, key in enumerate(new_rows):
                outputs[key] = _row(encoded, row, len(new_rows))
        self._outputs = outputs
        image_outputs = [outputs[key] for key in keys]
        return tree_map(_concatenated, *image_outputs)


def _image_keys(inputs: Any, tensors: list[Tensor]) -> list[bytes]:
    """Return a key for each image, from the layout of the tower's inputs and the image's row in each of the tensors."""
    layout = tree_map_only(Tensor, lambda tensor: f"{tensor.dtype} {tensor.shape[1:]}", inputs)
    prefix = repr(layout).encode()
    on_cpu = [tensor.cpu() for tensor in tensors]
    return [prefix + _digest(image_parts) for image_parts in zip(*on_cpu, strict=True)]


def _digest(parts: tuple[Tensor, ...]) -> bytes:
    return b"".join(hashlib.sha256(part.reshape(-1).view(torch.uint8).numpy().data).digest() for part in parts)


def _row(encoded: Any, row: int, rows: int) -> Any:
    """Return one image's part of the tower's output for a batch of `rows` images."""
    return tree_map_only(Tensor, lambda tensor: tensor.chunk(rows)[row], encoded)


def _concatenated(*rows: Any) -> Tensor | None:
    """Join the images' tensors for one field of the tower's output. A field that is None stays None."""
    if rows[0] is None:
        return None
    return torch.cat(rows)
