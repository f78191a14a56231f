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
    """This class reads a folder with one `.npz` per image, named like the image's file, and perhaps `graphs.json`."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise CvbError(f"{folder} is not a folder.")
        self.folder = folder
        self._width = 0  # until the first file is read
        paths = [str(file) for file in folder.rglob("[!.]*.npz")]
        self._files = {name: Path(path) for name, path in _by_name(paths).items()}
        self._graphs: dict[str, list[str]] | None = None
        if (folder / _GRAPHS_FILE).exists():
            self._graphs = _read_graphs(folder / _GRAPHS_FILE)

    def lacking(self, image_paths: Iterable[str]) -> list[str]:
        """Return the paths of the images that have no file in the folder."""
        return [path for name, path in _by_name(image_paths).items() if name not in self._files]

    def graphs(self, image_paths: pd.Series, skipped: Iterable[str] = ()) -> list[list[str]] | None:
        """Return each image's phrases from `graphs.json`, or None without that file. `skipped` images need no graph."""
        if self._graphs is None:
            return None
        needed = [_name(path) for path in sorted(set(image_paths) - set(skipped))]
        lacking = [name for name in needed if name not in self._graphs]
        if lacking:
            raise CvbError(
                f"{self.folder / _GRAPHS_FILE} lacks {len(lacking):,} images, such as {lacking[0]}. "
                "Add them, with [] for an empty graph."
            )
        graphs = []
        for path in image_paths:
            phrases = self._graphs.get(_name(path), [])
            graphs.append([phrase.removesuffix("[SEP]").strip() for phrase in phrases])
        return graphs

    def read(self, images: pd.DataFrame) -> list[Regions]:
        """Return the regions of each of these images."""
        return [self._regions(self._files[_name(path)]) for path in images["image_path"]]

    def _regions(self, path: Path) -> Regions:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                features = saved["features"].astype(np.float32)
                boxes = saved["boxes"].astype(np.float32)
                labels = [str(label) for label in saved.get("labels", [])]
                ocr = saved.get("ocr", features[:0]).astype(np.float32)
        except Exception as error:  # zipfile, zlib and NumPy's header parser have no common base class
            raise CvbError(f"{path} must hold the plain arrays `features` and `boxes`: {error}") from None
        features = np.atleast_1d(features)
        if self._width == 0:
            self._width = features.shape[-1]
        row_shape = (self._width,)
        if features.shape[1:] != row_shape or ocr.shape[1:] != row_shape or boxes.shape != (len(features), 4):
            raise CvbError(f"{path}: `features` must be regions by {self._width}, and `boxes` regions by 4.")
        for name, values in {"features": features, "ocr": ocr}.items():
            if not (np.abs(values) < 65_000).all():
                raise CvbError(f"{path}: `{name}` has values that half precision cannot hold.")
        are_fractions = (boxes < 1.5).all()
        are_corners_in_order = (boxes[:, 2:] >= boxes[:, :2]).all()
        if not (are_fractions and are_corners_in_order):
            raise CvbError(
                f"{path}: a box is left, top, right and bottom, as fractions of the image and not in pixels."
            )
        return Regions(features, boxes, labels, ocr, UNRECORDED)


def _read_graphs(path: Path) -> dict[str, list[str]]:
    """Return the phrases in a `graphs.json`, by the image's name."""
    try:
        graphs = msgspec.convert(json.loads(path.read_bytes()), dict[str, list[str]])
    except (ValueError, RecursionError) as error:
        raise CvbError(f"{path} must be an object from an image's name to a list of phrases: {error}.") from None
    return {_name(key): graph for key, graph in graphs.items()}


def _name(image: str) -> str:
    """Return the name by which features and images are matched: the file's name, without folders or an ending."""
    return PureWindowsPath(image.rpartition(":")[2]).stem


def _by_name(paths: Iterable[str]) -> dict[str, str]:
    """Return the paths by their names. Two paths with the same name are a `CvbError`."""
    path_by_name: dict[str, str] = {}
    for path in sorted(paths):
        first_path = path_by_name.setdefault(_name(path), path)
        if first_path != path:
            raise CvbError(f"{first_path} and {path} have the same name, and features are matched to images by name.")
    return path_by_name
