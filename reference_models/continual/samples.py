"""A question as UniVQA may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmark_builder import Manifest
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


def read_samples(
    manifest: Manifest, features: Features, split: str, tasks: Sequence[str], labelled: bool
) -> list[Sample]:
    columns = [name for name in (*_SEEN, *["answers"] * labelled) if name in manifest.columns()]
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
            )
        )
    return samples


def _listed(row: dict[str, Any], name: str) -> tuple[Any, ...]:
    return () if row.get(name) is None else tuple(row[name])
