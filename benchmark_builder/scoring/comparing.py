"""A paired bootstrap between two systems."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from benchmark_builder.console import log
from benchmark_builder.errors import CvbError
from benchmark_builder.folders import PathLike
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.bootstrap import interval
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.predictions import PredictionsInput
from benchmark_builder.scoring.result import Score, comparable_part
from benchmark_builder.scoring.scorer import evaluate


@dataclass(frozen=True)
class Comparison:
    """For each metric that both have: the `difference` B - A, its 95% `interval`, and the two-sided `p`."""

    a: Score
    b: Score
    metrics: dict[str, dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        return {"a": self.a.to_dict(), "b": self.b.to_dict(), "metrics": msgspec.to_builtins(self.metrics)}


def compare(
    a: PredictionsInput,
    b: PredictionsInput,
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    **options: Any,
) -> Comparison:
    """Score both, with the `options` of `score`, on the same resampled images or episodes."""
    manifest = None if manifest is None else load(manifest)
    (first, first_rows), (second, second_rows) = (
        (one.score, one.statistics) for one in (evaluate(side, manifest, split, Options(**options)) for side in (a, b))
    )
    for note in dict.fromkeys([*first.notes, *second.notes]):
        log.warning(note)
    if comparable_part(first) != comparable_part(second):
        raise CvbError(f"The two were scored on different questions:\n  {first.signature}\n  {second.signature}")
    if len(first_rows.rows) < 2:
        raise CvbError("A comparison needs two images or episodes at least.")
    samples = first_rows.samples(), second_rows.samples()
    metrics = {}
    for name in (name for name in first.metrics if name in second.metrics):
        differences = np.round(samples[1][name] - samples[0][name], 9)
        differences = differences[~np.isnan(differences)]
        rarer_side = min((differences <= 0).sum(), (differences >= 0).sum())
        metrics[name] = {
            "difference": second.metrics[name] - first.metrics[name],
            "interval": interval(differences),
            "p": min(1.0, float(2 * (rarer_side + 1) / (len(differences) + 1))),
        }
    return Comparison(first, second, metrics)
