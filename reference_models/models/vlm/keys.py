"""Embeds an image and a prompt by the parts of a vision-language network that training leaves frozen."""

from typing import Any

import torch
from torch import Tensor, nn

from reference_models.data.samples import Sample
from reference_models.devices.runtime import device, mixed_precision, to_device
from reference_models.models.vlm.chat import Chat
from reference_models.models.vlm.outputs import network_inputs
from reference_models.models.vlm.parts import vision_tower
from reference_models.models.vlm.turns import Turn


class _TowerDone(Exception):
    """This ends the network's forward pass with the vision tower's last hidden state."""


class InputEmbedder:
    """An embedder remembers each image's embedding, so a run encodes its test images once for all stages."""

    def __init__(self, chat: Chat, network: Any) -> None:
        self._chat = chat
        self._network = network
        self._images: dict[str | None, Tensor] = {}

    @torch.no_grad()
    def text(self, prompt: str) -> Tensor:
        """Return the mean embedding of the prompt's tokens, without the chat template."""
        [ids] = self._chat.token_ids([prompt])
        embeddings = self._network.get_input_embeddings()(torch.tensor(ids, dtype=torch.long, device=device()))
        return embeddings.float().sum(0) / max(1, len(ids))

    def image(self, sample: Sample) -> Tensor:
        """Return the mean of the vision tower's outputs for the sample's image, or zeros for a row of only text."""
        if sample.image_path == "":
            return torch.zeros_like(self.image(Sample("", "")))
        path = None if sample.manifest is None else sample.image_path  # None stands for the black image
        if path not in self._images:
            self._images[path] = self._encode(sample)
        return self._images[path]

    @torch.no_grad()
    def _encode(self, sample: Sample) -> Tensor:
        """Encode the image alone, because some families pad the images of a batch, or join them into one sequence.

        Each family calls its tower in its own way, so the whole network runs until the tower has answered.
        """
        inputs = network_inputs(self._network, to_device(self._chat.inputs([[Turn("?", sample.image(), "?")]])))
        tower = vision_tower(self._network)
        was_training = tower.training
        try:
            with tower.eval().register_forward_hook(_stop), mixed_precision(False):
                self._network(**inputs)
        except _TowerDone as done:
            [hidden] = done.args
            return hidden.float().flatten(0, -2).mean(0)
        finally:
            tower.train(was_training)
        raise AssertionError("The network has not called its vision tower.")


def _stop(tower: nn.Module, inputs: Any, output: Any) -> None:
    raise _TowerDone(output.last_hidden_state)
