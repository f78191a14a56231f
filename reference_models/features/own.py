"""A user's own region features and predicted graphs."""

import json
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np
import pandas as pd

from benchmark_builder import CvbError
from reference_models.features.store import UNRECORDED, Regions

_GRAPHS_FILE = "graphs.json"


class OwnFeatures:
    """A folder with one `.npz` per image, named like the image's file, and perhaps `graphs.json`."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise CvbError(f"{folder} is not a folder.")
        self._folder, self._width = folder, 0
        self._files = {name: Path(path) for name, path in _by_name(map(str, folder.rglob("[!.]*.npz"))).items()}
        self._graphs: dict[str, list[str]] | None = None
        if (path := folder / _GRAPHS_FILE).exists():
            try:
                graphs = msgspec.convert(json.loads(path.read_bytes()), dict[str, list[str]])
            except (ValueError, RecursionError) as error:
                raise CvbError(
                    f"{path} must be an object from an image's name to a list of phrases: {error}."
                ) from None
            self._graphs = {_name(key): graph for key, graph in graphs.items()}

    def lacking(self, image_paths: Iterable[str]) -> list[str]:
        """Those of the images that have no file here."""
        return [path for name, path in _by_name(image_paths).items() if name not in self._files]

    def graphs(self, image_paths: pd.Series, skipped: Iterable[str] = ()) -> list[list[str]] | None:
        """Each image's phrases from `graphs.json`, or None without that file. `skipped` images need none."""
        if self._graphs is None:
            return None
        without = [_name(path) for path in sorted(set(image_paths) - set(skipped)) if _name(path) not in self._graphs]
        if without:
            raise CvbError(
                f"{self._folder / _GRAPHS_FILE} lacks {len(without):,} images, such as {without[0]}. "
                "Add them, with [] for an empty graph."
            )
        return [
            [item.removesuffix("[SEP]").strip() for item in self._graphs.get(_name(path), [])] for path in image_paths
        ]

    def read(self, images: pd.DataFrame) -> list[Regions]:
        return [self._regions(self._files[_name(path)]) for path in images["image_path"]]

    def _regions(self, path: Path) -> Regions:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                features, boxes = (saved[name].astype(np.float32) for name in ("features", "boxes"))
                labels, ocr = list(map(str, saved.get("labels", []))), saved.get("ocr", features[:0])
        except Exception as error:  # zipfile, zlib and NumPy's header parser have no common base class
            raise CvbError(f"{path} must hold the plain arrays `features` and `boxes`: {error}") from None
        features = np.atleast_1d(features)
        self._width = self._width or features.shape[-1]
        if (features.shape[1:], ocr.shape[1:], boxes.shape) != ((self._width,), (self._width,), (len(features), 4)):
            raise CvbError(f"{path}: `features` must be regions by {self._width}, and `boxes` regions by 4.")
        if not (np.abs(features) < 65_000).all():
            raise CvbError(f"{path}: `features` has values that half precision cannot hold.")
        if not ((boxes < 1.5).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
            raise CvbError(
                f"{path}: a box is left, top, right and bottom, as fractions of the image and not in pixels."
            )
        return Regions(features, boxes, labels, ocr, UNRECORDED)


def _name(image: str) -> str:
    return PureWindowsPath(image.rpartition(":")[2]).stem


def _by_name(paths: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted(paths):
        if (other := found.setdefault(_name(path), path)) != path:
            raise CvbError(f"{other} and {path} have the same name, and features are matched to images by name.")
    return found
