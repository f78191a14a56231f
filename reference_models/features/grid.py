"""Regions without any pretrained model: the cells of a grid, by their edges and colours. Enough for drawings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import isqrt

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import nn

from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Array, Regions
from reference_models.text.scene_graphs import parse

NAME = "grid"

_EDGE_SIDE, _LEVELS = 12, 4
_UPDATES, _HIDDEN, _MOST_WORDS = 800, 96, 200


def boxes(cells: int) -> Array:
    """The boxes of the largest square grid with at most so many cells, as fractions of the image."""
    across = isqrt(cells)
    return np.array([(x, y, x + 1, y + 1) for y in range(across) for x in range(across)]) / across


class Grid:
    def __init__(self, settings: FeatureSettings) -> None:
        self._boxes, self._side = boxes(settings.regions), settings.side

    def __call__(self, images: list[Image.Image], ocr_boxes: list[Array]) -> list[Regions]:
        found = []
        for image, words in zip(images, ocr_boxes, strict=True):
            image = image.resize((self._side, self._side))
            described = np.array([_describe(image, box * self._side) for box in (*self._boxes, *words.clip(0, 1))])
            found.append(Regions(described[: len(self._boxes)], self._boxes, [], described[len(self._boxes) :]))
        return found


def _describe(image: Image.Image, box: Array) -> Array:
    left, top, right, bottom = box.round().astype(int).tolist()
    crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    edges = np.asarray(crop.filter(ImageFilter.FIND_EDGES)).max(axis=2) > 100
    edges[[0, -1]] = edges[:, [0, -1]] = False  # the filter leaves the border as it was
    outline = Image.fromarray(edges.astype(np.float32)).resize((_EDGE_SIDE, _EDGE_SIDE), Image.Resampling.BOX)
    colours = np.asarray(crop).reshape(-1, 3) // (256 // _LEVELS) @ _LEVELS ** np.arange(3)
    return np.concatenate(
        [np.array(outline).ravel(), np.sqrt(np.bincount(colours, minlength=_LEVELS**3) / len(colours)) * 2]
    )


def tag(
    regions: Array, graphs: Mapping[int, Sequence[str]], confidence: float, scale_by_known: bool = False
) -> list[list[str]]:
    """Label each cell "attributes|name", or "", with a classifier that learns from the training images' graphs.

    A graph does not say which cell shows what, so a word counts as seen if some cell shows it. The features are
    standardised over all images, or with `scale_by_known` only over those that have a graph.
    """
    things = {
        row: [phrase.things[0] for phrase in parse(graph).values() if not phrase.relation]
        for row, graph in graphs.items()
    }
    names = _commonest([thing.name for found in things.values() for thing in found])
    words = names + _commonest(
        [word for found in things.values() for thing in found for word in thing.attributes.split()]
    )
    if not names:
        return [[] for _ in regions]
    shown = [{word for thing in found for word in (thing.name, *thing.attributes.split())} for found in things.values()]
    targets = torch.tensor([[word in present for word in words] for present in shown]).float()
    cells = torch.tensor(np.array(regions), dtype=torch.float32)
    measured = cells[list(things)] if scale_by_known else cells
    cells = (cells - measured.mean((0, 1))) / (measured.std((0, 1)) + 0.1)

    torch.manual_seed(0)
    tagger = nn.Sequential(
        nn.Linear(cells.shape[-1], _HIDDEN), nn.ReLU(), nn.Dropout(0.2), nn.Linear(_HIDDEN, len(words))
    )
    optimizer, seen = torch.optim.AdamW(tagger.parameters(), 5e-3, weight_decay=0.3), cells[list(things)]
    for _ in range(_UPDATES):
        batch = torch.randint(len(seen), (256,))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(tagger(seen[batch]).logsumexp(1), targets[batch]).backward()
        optimizer.step()

    def label(chances: Array) -> str:
        name = chances[: len(names)].argmax()
        attributes = [words[at] for at in range(len(names), len(words)) if chances[at] >= confidence]
        return f"{' '.join(attributes)}|{names[name]}" if chances[name] >= confidence else ""

    return [list(map(label, image)) for image in tagger.eval()(cells).sigmoid().detach().numpy()]


def _commonest(words: list[str]) -> list[str]:
    return [word for word, _ in Counter(words).most_common(_MOST_WORDS)]
