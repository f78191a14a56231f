"""A question as a model may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from PIL import Image

from benchmark_builder import Manifest
from reference_models.features import Features
from reference_models.features.ocr_embeddings import clean
from reference_models.features.store import Array

# The ground-truth graph gives the answer away, so it is not among these.
_INPUTS = (
    *("question_id", "task", "group", "image_path", "question"),
    *("predicted_scene_graph", "facts", "ocr_tokens", "ocr_boxes"),
)
_BLANK_SIZE = (224, 224)


class CutText(str):
    """A model's output that reached its limit on length before it ended."""

    __slots__ = ()


@dataclass(frozen=True)
class Sample:
    """One question about one image. One that has no image, as a replayed one, gets a black one and regions of zeros."""

    task: str  # in a few-shot episode, the category
    question: str  # empty when it is to be written
    answers: tuple[str, ...] = ()  # one per annotator; none when it is to be predicted
    graph: tuple[str, ...] = ()  # the phrases of a predicted or replayed scene graph
    fact: str = ""
    ocr: tuple[str, ...] = ()
    ocr_boxes: tuple[tuple[float, ...], ...] = ()
    photo: int | None = None  # the image's row in the feature store, if the model has one
    regions: Array | None = field(default=None, compare=False)  # generated features, each followed by its box
    question_id: str = ""
    group: str = ""  # VQACL's group of images
    image_path: str | None = None  # "" for a row that is only text
    manifest: Manifest | None = field(default=None, compare=False, repr=False)  # that can open the image

    @property
    def answer(self) -> str:
        """The most frequent of the answers, or "" if there is none."""
        return max(self.answers, key=self.answers.count, default="")

    def image(self) -> Image.Image:
        """The image, upright and in RGB."""
        if self.manifest is None or not self.image_path:
            return Image.new("RGB", _BLANK_SIZE)
        return self.manifest.image(self.image_path)

    def with_image_of(self, other: "Sample") -> "Sample":
        """This question about another sample's image, with all that comes from an image: features, graph and OCR."""
        own = ("task", "question", "answers", "fact", "question_id", "group")
        return replace(other, **{name: getattr(self, name) for name in own})


@dataclass(frozen=True)
class SampleReader:
    """Turns a manifest's rows into samples."""

    manifest: Manifest
    features: Features | None = None
    unusable: frozenset[str] = frozenset()  # the paths of images that are missing, and are taken as black
    graphs: Sequence[tuple[str, ...]] | None = None  # predicted for each row of the feature store, in place of its own

    def read(self, split: str, tasks: Sequence[str] | None = None, labelled: bool = True) -> list[Sample]:
        """A split's samples, in the manifest's order. They have their answers only if `labelled`."""
        labels = ["answers" if self.manifest.kind == "answering" else "answer"] * labelled
        columns = [name for name in (*_INPUTS, *labels) if name in self.manifest.columns()]
        return self.of_rows(self.manifest.table(split, tasks=tasks, columns=columns))

    def of_rows(self, rows: pd.DataFrame) -> list[Sample]:
        return list(map(self._sample, rows.to_dict("records")))

    def _sample(self, row: dict[str, Any]) -> Sample:
        path, graph, image_row = _text(row, "image_path"), row.get("predicted_scene_graph"), None
        if self.features is not None:
            image_row = self.features.row_of[path]
            if graph is None:
                graph = (self.graphs or self.features.graphs)[image_row]
        is_vqg = self.manifest.kind == "asking"
        return Sample(
            row["task"],
            _text(row, "question"),
            tuple(filter(None, [_text(row, "answer")])) if is_vqg else _listed(row, "answers"),
            () if graph is None else tuple(graph),
            " ".join(next(iter(_listed(row, "facts")), ())),
            tuple(map(clean, _listed(row, "ocr_tokens"))),
            tuple(map(tuple, _listed(row, "ocr_boxes"))),
            image_row,
            question_id=row["question_id"],
            group=_text(row, "group"),
            image_path=path,
            manifest=None if path in self.unusable else self.manifest,
        )


def _text(row: dict[str, Any], name: str) -> str:
    return cell if isinstance(cell := row.get(name), str) else ""


def _listed(row: dict[str, Any], name: str) -> tuple[Any, ...]:
    return () if row.get(name) is None else tuple(row[name])
