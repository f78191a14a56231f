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
from benchmark_builder.images.encoder import Encoder
from reference_models.devices.runtime import device, fastest_dtype
from reference_models.features import grid
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Array, Regions
from reference_models.settings.types import Positive, Section
from reference_models.storage import hub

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
    """This is the section `features` of a model that reads only embeddings, and no predicted graph."""

    encoder: str
    image_size: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    batch_size: Positive

    def for_store(self) -> FeatureSettings:
        """Return the settings of the feature store that holds these embeddings."""
        detector = self.encoder if self.encoder == grid.NAME else PREFIX + self.encoder
        return FeatureSettings(
            detector=detector,
            image_size=self.image_size,
            regions=self.regions,
            confidence=1.0,
            batch_size=self.batch_size,
            word_vectors="",
        )


def wording() -> list[object]:
    """Return the words and prompts that decide the zero-shot labels."""
    return [_read_concepts(), _TEMPLATES, _MOST_NAMES]


def _read_concepts() -> dict[str, list[str]]:
    """Return the words that a zero-shot scene graph can use, by their kind."""
    text = (files(__package__) / "concepts.toml").read_text(encoding="utf-8")
    concepts: dict[str, list[str]] = {}
    for kind, words in tomllib.loads(text).items():
        concepts[kind] = [word.strip() for word in words.split(",")]
    concepts["names"] = concepts["people"] + concepts["things"]
    return concepts


class Siglip:
    """This class embeds boxes and texts in one space. An image is encoded once, however many boxes it has."""

    def __init__(self, name: str, side: int | None = None) -> None:
        with hub.advising(hub.ADVICE):
            self._encoder = Encoder(name, device())
        self._model = self._encoder.model
        if self._model.config.model_type != "siglip":
            raise CvbError(f"{name} is not a SigLIP of a fixed resolution, such as google/siglip-base-patch16-224.")
        self._side = side or self._model.config.vision_config.image_size
        vision = self._model.vision_model
        self._head = vision.head
        vision.use_head = False
        for part in (vision.embeddings, vision.encoder, vision.post_layernorm, self._model.text_model):
            part.to(fastest_dtype())
        self.concepts = _read_concepts()
        self._prompts = cache(self._embed_concepts)

    def patches(self, images: list[Image.Image]) -> Tensor:
        """Return the encoder's output for each patch, as (images, patches, width)."""
        resized = np.stack([np.asarray(image.resize((self._side, self._side))) for image in images])
        pixels = torch.from_numpy(resized).to(device()).permute(0, 3, 1, 2)
        pixels = (pixels / 127.5 - 1).to(fastest_dtype())
        return self._model.vision_model(pixel_values=pixels, interpolate_pos_encoding=True).last_hidden_state.float()

    def whole(self, patches: Tensor) -> Tensor:
        """Return SigLIP's own embedding of each image, as (images, width)."""
        return self._head(patches)

    def within(self, patches: Tensor, boxes: list[Array]) -> tuple[Tensor, ...]:
        """Return each image's (boxes, width) embeddings: the pooling head's output for the mean patch of each box."""
        across = isqrt(patches.shape[1])
        patch_starts = torch.arange(across, device=patches.device)
        means = []
        for image_patches, image_boxes in zip(patches, boxes, strict=True):
            corners = patches.new_tensor(image_boxes)[..., None] * across
            overlap_ends = corners[:, 2:].minimum(patch_starts + 1)
            overlap_starts = corners[:, :2].maximum(patch_starts)
            covered = (overlap_ends - overlap_starts).clamp(min=1e-6)  # (boxes, 2, across), along x and along y
            weights = (covered[:, 1, :, None] * covered[:, 0, None]).flatten(1)  # (boxes, patches)
            weights = weights / weights.sum(1, keepdim=True)
            means.append(weights @ image_patches)
        embeddings = torch.cat(means)
        if len(embeddings) > 0:
            embeddings = self._head(embeddings[:, None])
        return embeddings.split([len(image_boxes) for image_boxes in boxes])

    def logits(self, embeddings: Tensor, kind: str) -> Tensor:
        """Return how well each embedding fits each concept of a kind, as (embeddings, concepts).

        `kind` is "names", "places", "colours" or "activities".
        """
        return functional.normalize(embeddings, dim=-1) @ self._prompts(kind).T

    def labels(self, names: list[str], embeddings: Tensor) -> list[str]:
        """Return each name as "attribute|name". A person gets the likeliest activity, and a thing its colour."""
        kinds = ["activities" if name in self.concepts["people"] else "colours" for name in names]
        best_concepts = {kind: self.logits(embeddings, kind).argmax(1).tolist() for kind in set(kinds)}
        labels = []
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            attribute = self.concepts[kind][best_concepts[kind][index]]
            labels.append(f"{attribute}|{name}")
        return labels

    def _embed_concepts(self, kind: str) -> Tensor:
        """Return the (concepts, width) embeddings of the prompts of a kind, multiplied by SigLIP's scale of logits."""
        template = _TEMPLATES[kind]
        texts = [template.format(concept) for concept in self.concepts[kind]]
        batches = [texts[start : start + _TEXT_BATCH] for start in range(0, len(texts), _TEXT_BATCH)]
        embeddings = np.concatenate([self._encoder.encode_texts(batch) for batch in batches])
        return torch.from_numpy(embeddings).to(device())


class SiglipRegions:
    """This extractor's regions are the whole image, and then the cells of the largest square grid that fits."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._siglip = Siglip(settings.detector.removeprefix(PREFIX), settings.image_size)
        self._boxes = np.vstack([[0, 0, 1, 1], grid.boxes(settings.regions - 1).reshape(-1, 4)])
        self._confidence = settings.confidence

    @torch.inference_mode()
    def __call__(self, images: list[Image.Image], ocr_boxes: list[Array]) -> list[Regions]:
        count = len(self._boxes)
        patches = self._siglip.patches(images)
        precision = str(fastest_dtype()).removeprefix("torch.")
        cell_boxes = self._boxes[1:]
        inner_boxes = [np.vstack([cell_boxes, token_boxes]) for token_boxes in ocr_boxes]
        inner_embeddings = self._siglip.within(patches, inner_boxes)
        regions = []
        for whole_image, cells_and_tokens in zip(self._siglip.whole(patches), inner_embeddings, strict=True):
            embeddings = torch.cat([whole_image[None], cells_and_tokens])
            labels = self._labels(embeddings[:count]) if self._confidence < 1 else []
            features = embeddings.cpu().numpy()
            regions.append(Regions(features[:count], self._boxes, labels, features[count:], precision))
        return regions

    def _labels(self, regions: Tensor) -> list[str]:
        """Return a label, or "", for each of one image's regions.

        The whole image gets its place. Each likely name goes to the free cell that shows it best.
        """
        siglip = self._siglip
        labels = [""] * len(regions)
        place_index = int(siglip.logits(regions[:1], "places").argmax())
        labels[0] = siglip.concepts["places"][place_index]

        chances = siglip.logits(regions, "names").softmax(1).cpu()
        overall_chances = (chances[0] + chances.mean(0)) / 2
        free_cells = list(range(1, len(regions)))
        for name_index in overall_chances.topk(min(_MOST_NAMES, len(free_cells))).indices:
            if overall_chances[name_index] >= self._confidence:
                best = int(chances[free_cells, name_index].argmax())
                cell = free_cells.pop(best)
                name = siglip.concepts["names"][name_index]
                labels[cell] = siglip.labels([name], regions[cell, None])[0]
        return labels
