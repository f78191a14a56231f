"""Runs many copies of a network at once, each on its own batch, with their weights stacked along a first axis.

A copy's operations are so small that a GPU would spend its time waiting for the next. Stacked, each serves all copies.
"""

from collections.abc import Iterable

from torch import Tensor
from torch.func import functional_call, vmap

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.networks.base import VqgNetwork

Stacked = dict[str, Tensor]  # by name, each (copies, ...)


def repeated(tensors: Iterable[tuple[str, Tensor]], copies: int) -> Stacked:
    """Return the named tensors with a first axis for the copies. The results are views, which take no memory."""
    if copies > 1:
        return {name: tensor.expand(copies, *tensor.shape) for name, tensor in tensors}
    return {name: tensor[None] for name, tensor in tensors}


def trained(network: VqgNetwork) -> list[tuple[str, Tensor]]:
    """Return the network's weights that are not frozen, with their names."""
    return [(name, weight) for name, weight in network.named_parameters() if weight.requires_grad]


def losses(network: VqgNetwork, state: Stacked, batches: Batch) -> Tensor:
    """Return each copy's loss. `state` has the trained weights and the buffers, and the frozen weights are shared."""

    def loss(copy_state: dict[str, Tensor], batch: Batch) -> Tensor:
        return functional_call(network, copy_state, (batch,))

    if len(batches.questions) > 1:
        return vmap(loss, randomness="different")(state, batches)
    only_state = {name: tensor.squeeze(0) for name, tensor in state.items()}
    only_batch = Batch._make(part[0] for part in batches)
    return loss(only_state, only_batch)[None]
