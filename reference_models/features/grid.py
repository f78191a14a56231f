"""Regions without any pretrained model: the cells of a grid, by their edges and colours. Enough for drawings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import isqrt

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor, nn

from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Array, Regions
from reference_models.text.scene_graphs import SceneObject, parse

NAME = "grid"

_EDGE_SIDE = 12  # pixels, of the small picture of a region's edges
_LEVELS = 4  # of each of red, green and blue, in a region's histogram of colours

# The classifier that labels the cells.
_UPDATES = 800
_HIDDEN = 96
_MOST_WORDS = 200  # names, and as many attributes


def boxes(cells: int) -> Array:
    """Return the boxes of the largest square grid with at most so many cells, as fractions of the image."""
    across = isqrt(cells)
    corners = []
    for y in range(across):
        for x in range(across):
            corners.append((x, y, x + 1, y + 1))
    return np.array(corners) / across


class Grid:
    """This extractor describes the cells of a grid, and the OCR boxes, by their edges and colours."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._boxes = boxes(settings.regions)
        self._side = settings.image_size

    def __call__(self, images: list[Image.Image], ocr_boxes: list[Array]) -> list[Regions]:
        cells = len(self._boxes)
        regions = []
        for image, token_boxes in zip(images, ocr_boxes, strict=True):
            resized = image.resize((self._side, self._side))
            all_boxes = [*self._boxes, *token_boxes.clip(0, 1)]
            features = np.array([_describe(resized, box * self._side) for box in all_boxes])
            regions.append(Regions(features[:cells], self._boxes, labels=[], ocr=features[cells:]))
        return regions


def _describe(image: Image.Image, box: Array) -> Array:
    """Return the features of a box, given in pixels: a small picture of its edges, and a histogram of its colours."""
    left, top, right, bottom = box.round().astype(int).tolist()
    crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    is_strong = np.asarray(crop.filter(ImageFilter.FIND_EDGES)) > 100
    edges = is_strong[..., 0] | is_strong[..., 1] | is_strong[..., 2]  # `any` is slow along so short an axis
    # The filter leaves the border as it was.
    edges[[0, -1]] = False
    edges[:, [0, -1]] = False
    outline = Image.fromarray(edges.astype(np.float32)).resize((_EDGE_SIDE, _EDGE_SIDE), Image.Resampling.BOX)

    levels = np.asarray(crop).reshape(-1, 3) // (256 // _LEVELS)
    colours = levels @ (_LEVELS ** np.arange(3))  # one number for each pixel
    colour_shares = np.bincount(colours, minlength=_LEVELS**3) / len(colours)
    return np.concatenate([np.array(outline).ravel(), np.sqrt(colour_shares) * 2])


def tag(
    regions: Array, graphs: Mapping[int, Sequence[str]], confidence: float, scale_by_known: bool = False
) -> list[list[str]]:
    """Label each cell "attributes|name", or "", with a classifier that learns from the training images' graphs.

    `graphs` are by the image's row in `regions`. A graph does not say which cell shows what, so a word counts as seen
    if some cell shows it. The features are standardised over all images, or with `scale_by_known` only over the images
    that have a graph.
    """
    known_rows = list(graphs)
    things_per_image = [_things_in(graph) for graph in graphs.values()]
    names, attributes = _vocabulary(things_per_image)
    if not names:
        return [[] for _ in regions]
    targets = _targets(things_per_image, names + attributes)
    cells = torch.tensor(np.array(regions), dtype=torch.float32)
    measured = cells[known_rows] if scale_by_known else cells
    cells = (cells - measured.mean((0, 1))) / (measured.std((0, 1)) + 0.1)

    tagger = _trained_tagger(cells[known_rows], targets)
    labels = []
    for image_chances in tagger(cells).sigmoid().detach().numpy():
        labels.append([_label(chances, names, attributes, confidence) for chances in image_chances])
    return labels


def _things_in(graph: Sequence[str]) -> list[SceneObject]:
    return [phrase.things[0] for phrase in parse(graph).values() if not phrase.relation]


def _vocabulary(things_per_image: list[list[SceneObject]]) -> tuple[list[str], list[str]]:
    """Return the most frequent names of the things, and the most frequent words of their attributes."""
    names: list[str] = []
    attributes: list[str] = []
    for things in things_per_image:
        for thing in things:
            names.append(thing.name)
            attributes += thing.attributes.split()
    return _commonest(names), _commonest(attributes)


def _targets(things_per_image: list[list[SceneObject]], words: list[str]) -> Tensor:
    """Return an (images, words) tensor, with 1 where the word is the name or an attribute of a thing in the image."""
    rows = []
    for things in things_per_image:
        shown: set[str] = set()
        for thing in things:
            shown.add(thing.name)
            shown.update(thing.attributes.split())
        rows.append([word in shown for word in words])
    return torch.tensor(rows).float()


def _trained_tagger(cells: Tensor, targets: Tensor) -> nn.Module:
    """Return a classifier of single cells, trained on (images, cells, width) features and (images, words) targets."""
    torch.manual_seed(0)
    tagger = nn.Sequential(
        nn.Linear(cells.shape[-1], _HIDDEN), nn.ReLU(), nn.Dropout(0.2), nn.Linear(_HIDDEN, targets.shape[1])
    )
    optimizer = torch.optim.AdamW(tagger.parameters(), 5e-3, weight_decay=0.3)
    for _ in range(_UPDATES):
        batch = torch.randint(len(cells), (256,))
        optimizer.zero_grad()
        image_logits = tagger(cells[batch]).logsumexp(1)
        loss = nn.functional.binary_cross_entropy_with_logits(image_logits, targets[batch])
        loss.backward()
        optimizer.step()
    return tagger.eval()


def _label(chances: Array, names: list[str], attributes: list[str], confidence: float) -> str:
    """Return one cell's label. `chances` has a value for each name, and then for each attribute."""
    name_chances = chances[: len(names)]
    attribute_chances = chances[len(names) :]
    best = name_chances.argmax()
    if name_chances[best] >= confidence:
        likely = [word for word, chance in zip(attributes, attribute_chances, strict=True) if chance >= confidence]
        return f"{' '.join(likely)}|{names[best]}"
    return ""


def _commonest(words: list[str]) -> list[str]:
    return [word for word, _ in Counter(words).most_common(_MOST_WORDS)]
