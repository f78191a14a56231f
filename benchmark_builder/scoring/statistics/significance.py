"""Intervals and p-values for the difference between two systems, each with one run or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmark_builder.scoring.statistics.bootstrap import Floats, interval


@dataclass(frozen=True)
class Runs:
    """This holds one metric of one system's runs. Every run was resampled with the same draws of images."""

    values: Floats  # (runs,)
    samples: Floats  # (runs, bootstrap samples)
    orders: Sequence[str]  # each run's task order

    def independent(self) -> "Runs":
        """Return one mean run for each task order, or the runs themselves if they all have the same order.

        The seeds of one order say nothing about another order.
        """
        names = sorted(set(self.orders))
        if len(names) == 1:
            return self
        masks = [np.array(self.orders) == name for name in names]
        values = np.array([self.values[mask].mean(axis=0) for mask in masks])
        samples = np.array([self.samples[mask].mean(axis=0) for mask in masks])
        return Runs(values, samples, names)


def difference(a: Runs, b: Runs) -> tuple[float, tuple[float, float], float]:
    """Return the mean of B minus the mean of A, the 95% interval of that difference, and the two-sided p."""
    a = a.independent()
    b = b.independent()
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
    shared_variances: list[float] = []
    run_variances: list[float] = []
    run_freedoms: list[int] = []
    for side in sides:
        if len(side.values) > 1:
            spread, shared = _variances(side, known)
            shared_variances.append(shared)
            run_variances.append(max(spread, shared))
            run_freedoms.append(len(side.values) - 1)
    # The bootstrap and the spread of the runs both hold the part that is chance on these images. It counts once.
    image_variance = max(0, resampled.var(ddof=1) - sum(shared_variances))
    variance = image_variance + sum(run_variances)
    if not variance:
        p = 1.0 if round(estimate, 9) == 0 else 0.0
        return estimate, (estimate, estimate), p
    # Cochran and Cox's weighted mean of quantiles. Welch's degrees of freedom cover too little with three runs.
    weights = np.array([image_variance, *run_variances]) / variance
    freedoms = np.array([np.inf, *run_freedoms])
    margin = float(weights @ t.isf(0.025, freedoms) * variance**0.5)
    p = _p(abs(estimate) / variance**0.5, weights, freedoms)
    return estimate, (estimate - margin, estimate + margin), p


def _variances(runs: Runs, known: np.ndarray) -> tuple[float, float]:
    """Return the variance of the mean of the runs, and the part of it that another draw of images would change."""
    count = len(runs.values)
    spread = runs.values.var(ddof=1) / count
    deviations = runs.samples[:, known].T - runs.values
    shared = deviations.var(axis=1, ddof=1).mean() / count
    return spread, shared


def _p(statistic: float, weights: Floats, freedoms: Floats) -> float:
    """Return the level at which the interval just reaches zero, but no less than 1e-12."""
    from scipy.optimize import brentq
    from scipy.stats import t

    def excess(level: float) -> float:
        return float(weights @ t.isf(level / 2, freedoms) - statistic)

    if excess(1e-12) <= 0:
        return 1e-12
    if excess(1) >= 0:
        return 1.0
    return float(brentq(excess, 1e-12, 1))
