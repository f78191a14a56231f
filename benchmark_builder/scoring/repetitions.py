"""Which runs of one system are repetitions of their own, and which are copies. For comparisons and reports."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.predictions import declared
from benchmark_builder.scoring.reading.run_folders import RunInfo
from benchmark_builder.scoring.result import protocol_of
from benchmark_builder.scoring.scorer import Evaluation


@dataclass(frozen=True)
class Repetition:
    """One run of a system."""

    name: str  # for messages
    seed: str | None  # from `run.json`, or the predictions' `seed`. A file's name says nothing.
    order: tuple[str, ...]  # of the tasks
    fold: str | None
    content: str  # a digest of the outputs that were scored, whatever their file's format and order
    inputs: Mapping[str, str] = field(default_factory=dict)  # the digests of its images and pretrained weights

    @classmethod
    def of(cls, name: str, evaluation: Evaluation, info: RunInfo) -> "Repetition":
        """`info` is the run's record, which is empty for a file that has none."""
        seeds = declared(evaluation.predictions.files, "seed") if info.seed is None else {str(info.seed)}
        seed = seeds.pop().removesuffix(".0") if len(seeds) == 1 else None
        order = tuple(evaluation.score.order or info.order)
        inputs = {f"{split} images": digest for split, digest in info.images.items()}
        inputs |= {f"weights of {model}": revision for model, revision in info.revisions.items()}
        return cls(name, seed, order, protocol_of(evaluation.score).get("novel"), _content(evaluation), inputs)


def without_copies(repetitions: Sequence[Repetition]) -> list[int]:
    """The positions of those of one system's runs that count. One seed with two different results is refused.

    A run is a copy if it has another's outputs, unless the two have different recorded seeds. Runs that saw other
    images, or began with other pretrained weights, are refused too.
    """
    for one, other in combinations(repetitions, 2):
        for what in sorted(one.inputs.keys() & other.inputs.keys()):
            if one.inputs[what] != other.inputs[what] and set(one.order) == set(other.order):
                raise CvbError(
                    f"{one.name} and {other.name} had different {what}, so they are not repetitions of one "
                    "experiment. Leave one out, or run it again."
                )
    kept: list[int] = []
    for position in sorted(range(len(repetitions)), key=lambda at: repetitions[at].seed is None):
        run = repetitions[position]
        original = next((repetitions[at] for at in kept if _is_same_repetition(run, repetitions[at])), None)
        if original is None:
            kept.append(position)
        elif original.content == run.content:
            log.warning(f"{run.name} is a copy of {original.name}, with the same predictions. They count as one run.")
        else:
            raise CvbError(
                f"{original.name} and {run.name} both have the seed {run.seed}, but other predictions. They are not "
                "two seeds of one system. Leave one out, or record the seed that each really had."
            )
    return sorted(kept)


def _is_same_repetition(one: Repetition, other: Repetition) -> bool:
    if one.fold != other.fold or (one.order and other.order and one.order != other.order):
        return False
    if one.seed is None or other.seed is None:
        return one.content == other.content
    return one.seed == other.seed


def _content(evaluation: Evaluation) -> str:
    scored = evaluation.scored
    if isinstance(scored, Answers):
        texts, codes = scored.texts, scored.codes[: scored.stages]
    else:
        texts, codes = scored.queries.texts.values, scored.queries.texts.codes
    hashes = np.append(pd.util.hash_array(np.array(texts, dtype=object)), np.uint64(0))  # the code -1 finds the 0
    return hashlib.sha256(hashes[codes].tobytes()).hexdigest()
