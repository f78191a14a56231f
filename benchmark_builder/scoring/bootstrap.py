"""Metric values and bootstrap confidence intervals, from additive statistics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 1000

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Statistics:
    """Additive statistics, one row per resampled unit (an image or episode), and the function from sums to metrics."""

    rows: Floats  # (units, statistics)
    aggregate: Callable[[Floats], dict[str, Floats]]  # from (..., statistics)

    def values(self) -> dict[str, float]:
        """The metrics on all rows. Those that are NaN, for lack of predictions, are left out."""
        values = self._aggregate(self.rows.sum(axis=0))
        return {name: float(value) for name, value in values.items() if not np.isnan(value)}

    def samples(self) -> dict[str, Floats]:
        """Each metric on 1,000 bootstrap samples. The draws depend only on the number of rows, so systems pair up."""
        units, random = len(self.rows), np.random.default_rng(0)
        sums = [np.bincount(random.integers(units, size=units), minlength=units) @ self.rows for _ in range(_SAMPLES)]
        return self._aggregate(np.array(sums))

    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each metric's 95% percentile interval. There are none with a single row."""
        samples = self.samples() if len(self.rows) > 1 else {}
        return {name: interval(drawn) for name, drawn in samples.items() if not np.isnan(drawn).all()}

    def _aggregate(self, sums: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore", divide="ignore"):  # a sample may miss a small task altogether
            return self.aggregate(sums)


def interval(samples: Floats) -> tuple[float, float]:
    low, high = np.nanpercentile(samples, [2.5, 97.5])
    return float(low), float(high)
