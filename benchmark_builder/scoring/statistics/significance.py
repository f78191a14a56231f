"""Intervals and p-values for the difference between two systems, each with one run or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmark_builder.scoring.statistics.bootstrap import Floats, interval


@dataclass(frozen=True)
class Runs:
    """One metric of one system's runs. Every run was resampled with the same draws of images."""

    values: Floats  # (runs,)
    samples: Floats  # (runs, bootstrap samples)
    orders: Sequence[str]  # each run's task order

    def independent(self) -> "Runs":
        """With several orders, one mean for each: its seeds say nothing about another order."""
        if len(names := sorted(set(self.orders))) == 1:
            return self
        members = [np.array(self.orders) == name for name in names]
        values, samples = (
            np.array([part[its].mean(axis=0) for its in members]) for part in (self.values, self.samples)
        )
        return Runs(values, samples, names)


def difference(a: Runs, b: Runs) -> tuple[float, tuple[float, float], float]:
    """The mean of B minus that of A, its 95% interval, and the two-sided p."""
    a, b = a.independent(), b.independent()
    estimate = float(b.values.mean() - a.values.mean())
    resampled = np.round(b.samples.mean(axis=0) - a.samples.mean(axis=0), 9)
    known = ~np.isnan(resampled)  # a sample may miss a small task altogether
    resampled = resampled[known]
    if len(a.values) == len(b.values) == 1:
        rarer_side = min((resampled <= 0).sum(), (resampled >= 0).sum())
        return estimate, interval(resampled), min(1.0, float(2 * (rarer_side + 1) / (len(resampled) + 1)))

    from scipy.stats import t

    is_paired = len(set(a.orders)) > 1 and a.orders == b.orders
    sides = [Runs(b.values - a.values, b.samples - a.samples, a.orders)] if is_paired else [a, b]
    parts = [(*_variances(side, known), len(side.values) - 1) for side in sides if len(side.values) > 1]
    # The bootstrap and the spread of the runs both hold the part that is chance on these images. It counts once.
    of_images = max(0, resampled.var(ddof=1) - sum(shared for _, shared, _ in parts))
    of_runs = [(max(spread, shared), freedom) for spread, shared, freedom in parts]
    if not (variance := of_images + sum(spread for spread, _ in of_runs)):
        return estimate, (estimate, estimate), float(round(estimate, 9) == 0)
    # Cochran and Cox's weighted mean of quantiles. Welch's degrees of freedom cover too little with three runs.
    weights = np.array([of_images, *(spread for spread, _ in of_runs)]) / variance
    freedoms = np.array([np.inf, *(freedom for _, freedom in of_runs)])
    margin = float(weights @ t.isf(0.025, freedoms) * variance**0.5)
    return estimate, (estimate - margin, estimate + margin), _p(abs(estimate) / variance**0.5, weights, freedoms)


def _variances(runs: Runs, known: np.ndarray) -> tuple[float, float]:
    """The variance of the mean of the runs, and the part of it that another draw of images would change."""
    count = len(runs.values)
    return runs.values.var(ddof=1) / count, (runs.samples[:, known].T - runs.values).var(axis=1, ddof=1).mean() / count


def _p(statistic: float, weights: Floats, freedoms: Floats) -> float:
    """The level at which the interval just reaches zero, but no less than 1e-12."""
    from scipy.optimize import brentq
    from scipy.stats import t

    def excess(level: float) -> float:
        return float(weights @ t.isf(level / 2, freedoms) - statistic)

    return 1e-12 if excess(1e-12) <= 0 else 1.0 if excess(1) >= 0 else float(brentq(excess, 1e-12, 1))
