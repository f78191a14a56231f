"""Metric values and bootstrap confidence intervals, from additive statistics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

_SAMPLES, _AT_ONCE = 1000, 100
_MOST_CACHED = 10_000  # units, whose draws take 80 MB

_threads = cache(ThreadpoolController)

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
        units = len(self.rows)
        draws = _cached_draws(units) if units <= _MOST_CACHED else _draws(units)
        with _threads().limit(limits=1):  # BLAS's other threads would gain little, and then spin for a while
            return self._aggregate(np.concatenate([counts @ self.rows for counts in draws]))

    def intervals(self, names: Iterable[str]) -> dict[str, tuple[float, float]]:
        """The 95% percentile interval of each of these metrics. There are none with a single row."""
        if len(self.rows) < 2:
            return {}
        samples = self.samples()
        return {name: interval(samples[name]) for name in names if not np.isnan(samples[name]).all()}

    def _aggregate(self, sums: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore", divide="ignore"):  # a sample may miss a small task altogether
            return self.aggregate(sums)


def interval(samples: Floats) -> tuple[float, float]:
    low, high = np.percentile(samples[~np.isnan(samples)], [2.5, 97.5])
    return float(low), float(high)


def _draws(units: int) -> Iterator[Floats]:
    """How often each sample has each unit, in blocks of (samples, units)."""
    random = np.random.default_rng(0)
    for _ in range(_SAMPLES // _AT_ONCE):
        yield np.array(
            [np.bincount(random.integers(units, size=units), minlength=units) for _ in range(_AT_ONCE)], float
        )


@lru_cache(1)
def _cached_draws(units: int) -> list[Floats]:
    return list(_draws(units))
