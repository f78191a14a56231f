"""Prepares the projector, between a frozen network's vision tower and its language model, to train in full."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmark_builder import CvbError
from reference_models.models.vlm.parts import projector


def projector_weights_to_train(network: Any) -> list[nn.Parameter]:
    """Return the projector's weights, in float32 whatever the network's precision. Small updates vanish in bfloat16."""
    dtype = network.dtype
    modules: list[nn.Module] = []
    for part in projector(network):
        modules += part if isinstance(part, nn.ModuleList) else [part]
    if not modules:
        raise CvbError(f"cvb finds no projector in {type(network).__name__}. Set model.projector_lr=0.")
    if dtype != torch.float32:
        for module in modules:
            module.float()
            module.register_forward_pre_hook(_inputs_in_float32, with_kwargs=True)
            module.register_forward_hook(partial(_output_in, dtype))
    return [weight for module in modules for weight in module.parameters()]


def _inputs_in_float32(projector: nn.Module, arguments: Any, options: Any) -> Any:
    return _converted((arguments, options), torch.float32)


def _output_in(dtype: torch.dtype, projector: nn.Module, arguments: Any, output: Any) -> Any:
    return _converted(output, dtype)


def _converted(tensors: Any, dtype: torch.dtype) -> Any:
    """Return a structure of tensors with `dtype` for those that hold floating-point numbers."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, tensors)
