"""The interval's coverage, on simulated systems whose true difference is known."""

import numpy as np
import pytest

from benchmark_builder.scoring.statistics.bootstrap import Statistics
from benchmark_builder.scoring.statistics.significance import Runs, difference

IMAGES, GAIN = 200, 2


def runs(scores, orders):
    statistics = Statistics(scores.T, lambda sums: {"runs": sums / IMAGES})
    return Runs(scores.mean(axis=1), statistics.samples()["runs"].T, orders)


def covers(rng, orders, by_run, by_order, by_image):
    """Images differ in difficulty, and by `by_image` in which system they suit. The rest is chance."""
    shared = 50 + rng.normal(0, 30, IMAGES) + rng.normal(0, 5, max(orders) + 1)[orders, None]
    a, b = (
        shared
        + gain
        + rng.normal(0, by_image, IMAGES)
        + rng.normal(0, by_run, (len(orders), 1))
        + rng.normal(0, by_order, max(orders) + 1)[orders, None]
        + rng.normal(0, 20, shared.shape)
        for gain in (0, GAIN)
    )
    _, (low, high), p = difference(*(runs(side, list(map(str, orders))) for side in (a, b)))
    assert (p < 0.05) == (not low <= 0 <= high)
    return low <= GAIN <= high


@pytest.mark.parametrize(
    ("orders", "by_run", "by_order", "by_image"),
    [
        pytest.param([0] * 3, 5, 0, 0, id="seeds vary"),
        pytest.param([0] * 3, 0, 0, 30, id="images vary"),
        pytest.param([0] * 5, 2, 0, 15, id="both vary"),
        pytest.param([0, 0, 1, 1, 2, 2, 3, 3], 1, 4, 10, id="orders vary"),
    ],
)
def test_the_interval_covers_the_true_difference(orders, by_run, by_order, by_image, rounds):
    rng = np.random.default_rng(0)
    coverage = np.mean([covers(rng, orders, by_run, by_order, by_image) for _ in range(200 * rounds)])
    print(f"coverage {coverage:.1%}")
    assert 0.92 <= coverage < 1


def test_sides_are_paired_by_order_only_if_they_have_the_same_orders():
    """B is ahead by the same amount at each position, and the orders differ by far more than that."""
    scores = np.repeat([[10.0], [50.0], [90.0]], IMAGES, axis=1)
    a = runs(scores, ["xyz", "yxz", "zxy"])
    _, paired, _ = difference(a, runs(scores + GAIN, a.orders))
    _, (low, high), p = difference(a, runs(scores + GAIN, ["xzy", "yzx", "zyx"]))
    assert paired == pytest.approx((GAIN, GAIN))
    assert low < 0 < GAIN < high
    assert p > 0.9
