"""Finds the three parts of a vision-language network, which each family of `transformers` names in its own way."""

from typing import Any

from torch import nn

_PROJECTOR_NAMES = ("multi_modal_projector", "connector", "merger", "deepstack_merger_list", "language_projection")


def vision_tower(network: Any) -> nn.Module:
    """Return the module that encodes the pixels. In the Qwen families, the projector is inside this module."""
    return network.get_encoder(modality="image")


def language_model(network: Any) -> nn.Module:
    """Return the language model, with its encoder if it has one. In some families it holds the output layer too."""
    if hasattr(network, "language_model"):  # InstructBLIP's `get_decoder` would leave out the encoder of T5
        return network.language_model
    return network.get_decoder()


def projector(network: Any) -> list[nn.Module]:
    """Return the modules that map the vision tower's output to the language model's embeddings.

    The Q-Former of BLIP-2 and InstructBLIP is not among them. The list is empty if no module has a known name.
    """
    modules: list[nn.Module] = []
    for parent in dict.fromkeys([network, network.base_model, vision_tower(network)]):
        modules += [module for name, module in parent.named_children() if name in _PROJECTOR_NAMES]
    return modules
