"""The size of what a method stores between tasks."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.features import Features

Stored = Iterable[Sample | Tensor | Path]


def size_in_bytes(stored: Stored, features: Features | None) -> int:
    """A sample counts as its text in UTF-8 and, once per image, as what the model reads: features, or else the file."""
    total, images = 0, dict[str, Sample]()
    for item in stored:
        if isinstance(item, Sample):
            total += len("".join([item.question, *item.answers, *item.graph, item.fact, *item.ocr]).encode())
            if item.image_path:
                images[item.image_path] = item
        else:
            total += item.stat().st_size if isinstance(item, Path) else item.nbytes
    return total + sum(_image_size(sample, features) for sample in images.values())


def _image_size(sample: Sample, features: Features | None) -> int:
    if features is not None and sample.photo is not None:
        return sum(part.nbytes for part in (*features.regions(sample.photo), features.ocr_appearance(sample.photo)))
    return sample.manifest.image_file_size(sample.image_path) if sample.manifest and sample.image_path else 0
