"""Gradient checkpointing for a model in evaluation mode, in which transformers would turn it off."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

from torch import nn


@contextmanager
def checkpointing_as_in_training(model: nn.Module) -> Iterator[None]:
    """Within this context, the layers of transformers that recompute activations in training do so in evaluation too.

    Only the layer's test of whether to recompute sees training mode. So there is no dropout, and no batch norm learns.
    """
    layers: list[Any] = [
        module for module in model.modules() if getattr(module, "gradient_checkpointing", False) is True
    ]
    with ExitStack() as patches:
        for layer in filter(_is_transformers_layer, layers):
            checkpoint = partial(_checkpoint_in_evaluation_mode, layer, layer._gradient_checkpointing_func)
            patches.enter_context(mock.patch.object(layer, "_gradient_checkpointing_func", checkpoint))
            patches.enter_context(mock.patch.object(layer, "training", True))
        yield


def _is_transformers_layer(module: nn.Module) -> bool:
    from transformers.modeling_layers import GradientCheckpointingLayer  # takes seconds, which other models are spared

    return isinstance(module, GradientCheckpointingLayer)


def _checkpoint_in_evaluation_mode(
    layer: nn.Module, checkpoint: Callable[..., Any], forward: Callable[..., Any], *inputs: Any, **options: Any
) -> Any:
    def forward_in_evaluation_mode(*arguments: Any, **keywords: Any) -> Any:
        with mock.patch.object(layer, "training", False):
            return forward(*arguments, **keywords)

    return checkpoint(forward_in_evaluation_mode, *inputs, **options)
