"""Regions from SigLIP: the whole image and the cells of a grid, with zero-shot names and attributes."""

import tomllib
from functools import cache
from importlib.resources import files
from math import isqrt
from typing import Annotated

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from benchmark_builder import CvbError
from reference_models.devices.runtime import device, fastest_dtype
from reference_models.features import grid
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Array, Regions
from reference_models.settings.types import Positive, Section
from reference_models.storage.hub import pretrained

PREFIX = "siglip:"

_MOST_NAMES = 4  # of things in a graph, besides the place
_TEXT_BATCH = 64
_TEMPLATES = {
    "names": "a photo of a {}.",
    "places": "a photo of a {}.",
    "colours": "a photo of a {} object.",
    "activities": "a photo of a person {}.",
}


class Embeddings(Section, frozen=True):
    """The section `features` of a model that reads only embeddings, and no predicted graph."""

    encoder: str
    image_size: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    batch_size: Positive

    def for_store(self) -> FeatureSettings:
        detector = self.encoder if self.encoder == grid.NAME else PREFIX + self.encoder
        return FeatureSettings(detector, self.image_size, self.regions, 1.0, self.batch_size, "")


class Siglip:
    """Embeds boxes and texts in one space. An image passes through the encoder once, however many boxes it has."""

    def __init__(self, name: str, side: int | None = None) -> None:
        self._name, self._model = name, pretrained("AutoModel", name).to(device()).eval()
        if self._model.config.model_type != "siglip":
            raise CvbError(f"{name} is not a SigLIP of a fixed resolution, such as google/siglip-base-patch16-224.")
        self._side, vision = side or self._model.config.vision_config.image_size, self._model.vision_model
        self._head, vision.use_head = vision.head, False
        for part in (vision.embeddings, vision.encoder, vision.post_layernorm, self._model.text_model):
            part.to(fastest_dtype())
        lists = tomllib.loads((files(__package__) / "concepts.toml").read_text(encoding="utf-8"))
        self.concepts = {kind: [word.strip() for word in words.split(",")] for kind, words in lists.items()}
        self.concepts["names"] = self.concepts["people"] + self.concepts["things"]
        self._prompts = cache(self._embed_concepts)

    def patches(self, images: list[Image.Image]) -> Tensor:
        """The encoder's output for each patch: (images, patches, width)."""
        resized = np.stack([np.asarray(image.resize((self._side, self._side))) for image in images])
        pixels = (torch.from_numpy(resized).to(device()).permute(0, 3, 1, 2) / 127.5 - 1).to(fastest_dtype())
        return self._model.vision_model(pixel_values=pixels, interpolate_pos_encoding=True).last_hidden_state.float()

    def whole(self, patches: Tensor) -> Tensor:
        """SigLIP's own embedding of each image: (images, width)."""
        return self._head(patches)

    def within(self, patches: Tensor, boxes: list[Array]) -> tuple[Tensor, ...]:
        """Each image's (boxes, width): the pooling head's output for the mean patch of each box."""
        across, means = isqrt(patches.shape[1]), []
        edges = torch.arange(across, device=patches.device)
        for its_patches, its_boxes in zip(patches, boxes, strict=True):
            corners = patches.new_tensor(its_boxes)[..., None] * across
            covered = (corners[:, 2:].minimum(edges + 1) - corners[:, :2].maximum(edges)).clamp(min=1e-6)
            weights = (covered[:, 1, :, None] * covered[:, 0, None]).flatten(1)
            means.append(weights / weights.sum(1, keepdim=True) @ its_patches)
        every = torch.cat(means)
        return (self._head(every[:, None]) if len(every) else every).split(list(map(len, boxes)))

    def logits(self, embeddings: Tensor, kind: str) -> Tensor:
        """(embeddings, concepts): how well each fits each of the "names", "places", "colours" or "activities"."""
        return functional.normalize(embeddings, dim=-1) @ self._prompts(kind).T

    def labels(self, names: list[str], embeddings: Tensor) -> list[str]:
        """Each name as "attribute|name": a person with the likeliest activity, and a thing with its colour."""
        found = {kind: self.logits(embeddings, kind).argmax(1).tolist() for kind in ("activities", "colours")}
        kinds = ["activities" if name in self.concepts["people"] else "colours" for name in names]
        return [f"{self.concepts[kind][found[kind][at]]}|{names[at]}" for at, kind in enumerate(kinds)]

    def _embed_concepts(self, kind: str) -> Tensor:
        texts, tokenizer = (
            list(map(_TEMPLATES[kind].format, self.concepts[kind])),
            pretrained("AutoTokenizer", self._name),
        )
        # SigLIP reads its last position, so a text must be padded as in training.
        length = self._model.config.text_config.max_position_embeddings
        ids = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")["input_ids"]
        parts = [self._model.text_model(part.to(device())).pooler_output for part in ids.split(_TEXT_BATCH)]
        return functional.normalize(torch.cat(parts).float(), dim=-1) * self._model.logit_scale.exp()


class SiglipRegions:
    """The first region is the whole image. The others are the cells of the largest square grid that fits."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._siglip = Siglip(settings.detector.removeprefix(PREFIX), settings.side)
        self._boxes = np.vstack([[0, 0, 1, 1], grid.boxes(settings.regions - 1).reshape(-1, 4)])
        self._confidence = settings.confidence

    @torch.inference_mode()
    def __call__(self, images: list[Image.Image], ocr_boxes: list[Array]) -> list[Regions]:
        siglip, found, count = self._siglip, [], len(self._boxes)
        patches = siglip.patches(images)
        precision = str(fastest_dtype()).removeprefix("torch.")
        parts = siglip.within(patches, [np.vstack([self._boxes[1:], tokens]) for tokens in ocr_boxes])
        for whole, others in zip(siglip.whole(patches), parts, strict=True):
            embeddings = torch.cat([whole[None], others])
            labels = self._labels(embeddings[:count]) if self._confidence < 1 else []
            features = embeddings.cpu().numpy()
            found.append(Regions(features[:count], self._boxes, labels, features[count:], precision))
        return found

    def _labels(self, regions: Tensor) -> list[str]:
        """The whole image gets its place. Each likely name goes to the free cell that shows it best."""
        siglip, concepts = self._siglip, self._siglip.concepts
        labels = [concepts["places"][int(siglip.logits(regions[:1], "places").argmax())]] + [""] * (len(regions) - 1)
        chances = siglip.logits(regions, "names").softmax(1).cpu()
        overall, free = (chances[0] + chances.mean(0)) / 2, list(range(1, len(regions)))
        for name in overall.topk(min(_MOST_NAMES, len(free))).indices:
            if overall[name] >= self._confidence:
                cell = free.pop(int(chances[free, name].argmax()))
                [labels[cell]] = siglip.labels([concepts["names"][name]], regions[cell, None])
        return labels
