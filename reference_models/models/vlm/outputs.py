"""Runs a network on a batch with answers, whether it is decoder-only or an encoder-decoder."""

import inspect
from typing import Any

from torch import Tensor

from reference_models.models.vlm.turns import IGNORED


def network_inputs(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the inputs without the labels, and with the pixels in the network's precision."""
    converted: dict[str, Tensor] = {}
    for name, tensor in inputs.items():
        if name != "labels":
            converted[name] = tensor.to(network.dtype) if tensor.is_floating_point() else tensor
    return converted


def label_logits(network: Any, batch: dict[str, Tensor]) -> Tensor:
    """Return the logits that predict the batch's labels, as (batch, labels, vocabulary)."""
    count = _last_positions(batch)
    options: dict[str, int] = {}
    if "logits_to_keep" in inspect.signature(network.forward).parameters:  # most networks can skip the others
        options["logits_to_keep"] = count
    logits = network(**network_inputs(network, batch), use_cache=False, **options).logits
    return logits[:, -count:].float()[:, : batch["labels"].shape[1]]


def prompt_states(network: Any, batch: dict[str, Tensor]) -> Tensor:
    """Return the last layer's output from which each answer's first token is predicted, as (batch, width)."""
    output_layer_inputs: list[Tensor] = []
    output_layer = network.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, arguments: output_layer_inputs.append(arguments[0])):
        label_logits(network, batch)
    states = output_layer_inputs[0][:, -_last_positions(batch) :]
    first_labels = (batch["labels"] != IGNORED).int().argmax(1)
    return states[range(len(states)), first_labels]


def _last_positions(batch: dict[str, Tensor]) -> int:
    """Return how many positions there are from the one that predicts the first column of labels to the last one.

    A decoder-only network is also given each answer's end token, whose position predicts nothing.
    """
    columns = batch["labels"].shape[1]
    return columns if "decoder_input_ids" in batch else columns + 1
