"""Features on disk: NumPy files in half precision, mapped into memory."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder import CvbError
from reference_models.features.ocr_embeddings import describe_words
from reference_models.storage.file_checksums import crc32
from reference_models.storage.image_checksums import MISSING
from reference_models.storage.json_files import read_json

FORMAT_VERSION = 1
SUMMARY_FILE = "features.json"  # written last
IMAGES_FILE = "images.json"
OWN = "own"  # in place of a detector, for the features that a user has brought in
UNRECORDED = "not recorded"  # the precision of your own features, and of those from before stores recorded it

Array = NDArray[Any]


@dataclass(frozen=True)
class Regions:
    """One image's features, boxes and labels. Boxes are left, top, right and bottom, as fractions of the image."""

    features: Array  # (regions, width)
    boxes: Array
    labels: list[str]  # of the first few, which are the most_confident
    ocr: Array  # (tokens, width)
    precision: str = "float32"  # in which they were computed


def is_complete(folder: Path) -> bool:
    return (folder / SUMMARY_FILE).exists()


def checksums(folder: Path) -> dict[str, str]:
    """The CRC-32 of each of a store's data files, by name. It is quick enough to check before every run."""
    return {path.name: crc32(path) for path in sorted([*folder.glob("*.npy"), *folder.glob("*.parquet")])}


def read_image_checksums(folder: Path) -> dict[str, str]:
    """The checksum of each image's file when its features were made. A store of an earlier cvb has none."""
    return read_json(folder / IMAGES_FILE, dict[str, str]) if (folder / IMAGES_FILE).exists() else {}


class Features:
    """A finished store. An image is known by its row."""

    def __init__(self, folder: Path, verify: bool = False) -> None:
        """With `verify`, the files must have their checksums. A store of the first release has none."""
        self.folder = folder
        try:
            summary = json.loads((folder / SUMMARY_FILE).read_bytes())
            if summary["format_version"] > FORMAT_VERSION:
                raise CvbError(f"{folder} was written by a newer cvb. Upgrade cvb.")
            actual = checksums(folder) if verify and "crc32" in summary else None
            if actual is not None and (
                changed := [name for name, crc in summary["crc32"].items() if actual.get(name) != crc]
            ):
                raise ValueError(f"{changed[0]} does not have its checksum")
            self._arrays = {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in folder.glob("*.npy")}
            images, words = pd.read_parquet(folder / "photos.parquet"), pd.read_parquet(folder / "words.parquet")
            self.width: int = self._arrays["regions"].shape[-1]
            self._substitute = not summary["settings"]["word_vectors"]
            self._is_own = summary["settings"]["detector"] == OWN
            self._checksums: dict[str, str] = summary.get("crc32", {})
        except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError, SyntaxError, TokenError) as error:
            raise CvbError(f"{folder} is damaged ({error}). Delete it, and it will be extracted again.") from None
        self.row_of: dict[str, int] = {path: row for row, path in enumerate(images["image_path"])}
        self.graphs: list[tuple[str, ...]] = list(map(tuple, images["graph"]))
        self._ocr_starts = np.cumsum([0, *images["tokens"]])
        self._word_rows = {word: row for row, word in enumerate(words["word"])}
        self.revisions: dict[str, str] = summary.get("revisions", {})  # of the models and word vectors that made it
        self.precisions: list[str] = summary.get("precisions", [UNRECORDED])  # in which its images were computed
        self.skipped: list[str] = summary.get("skipped", [])  # images that have no regions, by --skip-missing
        without_file = {} if self._is_own else dict.fromkeys(self.skipped, MISSING)
        self.image_checksums = without_file | read_image_checksums(folder)  # of the images that are known

    def origins(self) -> dict[str, str]:
        """What the features come from besides the images: the `revisions`, and a checksum of a user's own features."""
        if not self._is_own:
            return dict(self.revisions)
        arrays = {name: crc for name, crc in (self._checksums or checksums(self.folder)).items() if ".npy" in name}
        return self.revisions | {self.folder.name: f"{zlib.crc32(json.dumps([arrays, self.graphs]).encode()):08x}"}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the files itself."""
        return Features, (self.folder.absolute(),)

    def regions(self, row: int) -> tuple[Array, Array]:
        """An image's features, (regions, width), and boxes, (regions, 4)."""
        count = self._arrays["counts"][row]
        return self._arrays["regions"][row, :count], self._arrays["boxes"][row, :count]

    def labels(self, row: int) -> list[str]:
        """What the detector calls an image's first regions, as "name" or "attributes|name"; "" where it has no name."""
        return [label.decode(errors="ignore") for label in self._arrays["labels"][row]]

    def maps(self, rows: Sequence[int | None]) -> Array:
        """(images, regions, width), with zeros where an image has fewer regions."""
        return self._arrays["regions"][np.array(rows, np.intp)]

    def mean(self, rows: Iterable[int | None]) -> Array:
        """The mean features of these images' regions."""
        total, count = np.zeros(self.width), 0
        for row in sorted({row for row in rows if row is not None}):
            regions = self.regions(row)[0]
            total, count = total + regions.sum(0, np.float32), count + len(regions)
        return total / max(1, count)

    def ocr_appearance(self, row: int) -> Array:
        """The features of an image's OCR boxes: (tokens, width)."""
        return self._arrays["ocr"][self._ocr_starts[row] : self._ocr_starts[row + 1]]

    def word(self, word: str) -> Array:
        """An OCR token's vector and PHOC. A word that no image has, such as a replayed one, has only the PHOC."""
        row = self._word_rows.get(word)
        return (
            describe_words([word], None if self._substitute else {})[0] if row is None else self._arrays["words"][row]
        )
