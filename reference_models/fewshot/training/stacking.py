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
    """Views, which take no memory."""
    return {name: one.expand(copies, *one.shape) if copies > 1 else one[None] for name, one in tensors}


def trained(network: VqgNetwork) -> list[tuple[str, Tensor]]:
    return [(name, weight) for name, weight in network.named_parameters() if weight.requires_grad]


def losses(network: VqgNetwork, state: Stacked, batches: Batch) -> Tensor:
    """Each copy's loss. `state` has the trained weights and the buffers, and the frozen weights are shared."""

    def loss(own: dict[str, Tensor], batch: Batch) -> Tensor:
        return functional_call(network, own, (batch,))

    if len(batches.questions) > 1:
        return vmap(loss, randomness="different")(state, batches)
    return loss({name: one.squeeze(0) for name, one in state.items()}, Batch._make(one[0] for one in batches))[None]
