"""Has Llama 3.2 Vision (Mllama) treat a row without an image in a batch as it treats that row alone.

A batch without images skips the cross-attention layers. In a mixed batch, transformers would let such a row attend to
the blank image that pads it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from reference_models.models.vlm.parts import language_model


def process(processor: Any, text: Sequence[str], images: list[list[Image.Image]], **options: Any) -> dict[str, Tensor]:
    """Return the processor's tensors for a batch that has rows with an image and rows without one.

    The processor fails if the first row has no image, and returns too few aspect ratios if the last has none. So a copy
    of a row with an image stands at both ends while the processor works.
    """
    row_with_image = next(row for row, row_images in enumerate(images) if row_images)
    rows = [row_with_image, *range(len(text)), row_with_image]
    inputs = processor(text=[text[row] for row in rows], images=[images[row] for row in rows], **options)
    return {name: tensor[1:-1] for name, tensor in inputs.items()}


def skip_cross_attention_without_image(network: Any) -> None:
    """Make the network's cross-attention layers leave the rows without an image as they are."""
    layers = language_model(network).get_submodule("layers")
    for number in network.config.text_config.cross_attention_layers:
        layers.get_submodule(str(number)).register_forward_hook(_restore_text_rows, with_kwargs=True)


def _restore_text_rows(layer: nn.Module, arguments: tuple[Tensor], options: dict[str, Any], output: Tensor) -> Tensor:
    sees_image = options["full_text_row_masked_out_mask"]  # (batch, 1, tokens, 1)
    has_image = sees_image[:, 0, -1:].bool()  # a row's last token comes after its images
    return torch.where(has_image, output, arguments[0])
