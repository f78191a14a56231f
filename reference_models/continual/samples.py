"""A question as UniVQA may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmark_builder import Manifest
from reference_models.controls import other_images
from reference_models.features import Features
from reference_models.features.store import Array
from reference_models.features.words import clean

# The ground-truth graph gives the answer away, so it is not among these.
_SEEN = ("question_id", "task", "image_path", "question", "predicted_scene_graph", "facts", "ocr_tokens", "ocr_boxes")


@dataclass(frozen=True)
class Sample:
    """One without a `photo` or `regions`, as a replayed one, gets regions of zeros."""

    task: str
    question: str
    answers: tuple[str, ...] = ()  # none when it is to be predicted
    graph: tuple[str, ...] = ()  # predicted or replayed
    fact: str = ""
    ocr: tuple[str, ...] = ()
    ocr_boxes: tuple[tuple[float, ...], ...] = ()
    photo: int | None = None  # its row in the features
    regions: Array | None = field(default=None, compare=False)  # generated features, each followed by its box
    question_id: str = ""
    group: str = ""  # VQACL's


def read_samples(
    manifest: Manifest, features: Features, split: str, tasks: Sequence[str], labelled: bool
) -> list[Sample]:
    columns = [name for name in (*_SEEN, "group", *["answers"] * labelled) if name in manifest.columns()]
    samples = []
    for row in manifest.table(split, tasks=tasks, columns=columns).to_dict("records"):
        photo = features.row_of[row["image_path"]]
        released = row.get("predicted_scene_graph")
        samples.append(
            Sample(
                row["task"],
                row["question"],
                _listed(row, "answers"),
                features.graphs[photo] if released is None else tuple(released),
                " ".join(next(iter(_listed(row, "facts")), ())),
                tuple(map(clean, _listed(row, "ocr_tokens"))),
                tuple(map(tuple, _listed(row, "ocr_boxes"))),
                photo,
                question_id=row["question_id"],
                group=group if isinstance(group := row.get("group"), str) else "",
            )
        )
    return samples


def with_other_images(samples: Sequence[Sample]) -> list[Sample]:
    """Each question with the regions, predicted graph and OCR tokens of another question's image."""
    of_image = {sample.photo: sample for sample in samples if sample.photo is not None}
    others: dict[int | None, Sample] = {image: of_image[other] for image, other in other_images(of_image).items()}
    return [
        replace(sample, photo=other.photo, graph=other.graph, ocr=other.ocr, ocr_boxes=other.ocr_boxes)
        for sample in samples
        for other in [others[sample.photo]]
    ]


def _listed(row: dict[str, Any], name: str) -> tuple[Any, ...]:
    return () if row.get(name) is None else tuple(row[name])
