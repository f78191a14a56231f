"""The formulas of a comparison against plain loops, on inputs so uneven that each weighting shows."""

from math import sqrt
from statistics import mean, variance

import numpy as np
import pytest
from scipy import stats

from benchmark_builder.scoring.sequences.continual import continual_metrics, forgetting_as_published
from benchmark_builder.scoring.statistics import bootstrap
from benchmark_builder.scoring.statistics.bootstrap import Statistics, interval
from benchmark_builder.scoring.statistics.significance import Runs, difference

DRAWS = 30


def system(values, orders=None, own_noise=1.0, common_noise=3.0, seed=0):
    """A draw of images moves all runs together by `common_noise`, and each run apart by `own_noise`."""
    random = np.random.default_rng(seed)
    noise = random.normal(0.5, common_noise, DRAWS) + random.normal(0, own_noise, (len(values), DRAWS))
    values = np.array(values, float)
    return Runs(values, values[:, None] + noise, orders or ["xyz"] * len(values))


def margin_by_hand(sides, resampled, level=0.05):
    """Cochran and Cox: each source of variance weighs in with the quantile for its own degrees of freedom."""
    of_images = variance(resampled.tolist())
    sources = []
    for values, samples in sides:
        count = len(values)
        if count == 1:
            continue
        by_chance = mean(variance((draw - values).tolist()) for draw in samples.T) / count
        of_images -= by_chance
        sources.append((max(variance(values.tolist()) / count, by_chance), stats.t.ppf(1 - level / 2, count - 1)))
    sources.append((max(of_images, 0), stats.norm.ppf(1 - level / 2)))
    return sum(size * quantile for size, quantile in sources) / sqrt(sum(size for size, _ in sources))


def check(result, estimate, sides, resampled):
    margin = margin_by_hand(sides, resampled)
    assert result[0] == pytest.approx(estimate)
    assert result[1] == pytest.approx((estimate - margin, estimate + margin))
    assert margin_by_hand(sides, resampled, level=result[2]) == pytest.approx(abs(estimate), rel=1e-5)


def check_unpaired(result, a, b):
    sides = [(a.values, a.samples), (b.values, b.samples)]
    check(result, mean(b.values) - mean(a.values), sides, b.samples.mean(axis=0) - a.samples.mean(axis=0))


def means_of(runs, *members):
    """The mean of each list of the runs' positions."""
    values = np.array([sum(runs.values[positions]) / len(positions) for positions in members])
    samples = np.array([sum(runs.samples[positions]) / len(positions) for positions in members])
    return Runs(values, samples, [])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param(system([40, 43, 52]), system([50, 51, 53, 58, 70], seed=1), id="three and five seeds"),
        pytest.param(system([60, 61, 65]), system([40, 45, 47], seed=1), id="equal counts are not paired"),
        pytest.param(system([40]), system([44, 50], seed=1), id="one run in A"),
        pytest.param(system([40, 41, 48]), system([50], seed=1), id="one run in B"),
        pytest.param(system([40, 40.1], own_noise=4), system([45, 45.1, 45.3], seed=1), id="seeds agree by chance"),
        pytest.param(system([40, 45], common_noise=0), system([50, 52, 59], common_noise=0), id="no noise of images"),
        pytest.param(system([40, 41], ["xy"] * 2), system([40.2, 41], ["yx"] * 2, seed=1), id="a small difference"),
    ],
)
def test_the_interval_and_p_of_several_seeds(a, b):
    check_unpaired(difference(a, b), a, b)


def test_the_noise_of_the_images_is_never_negative():
    a = system([40, 45])
    a = Runs(a.values, a.samples - a.samples.mean(axis=0) + 42.5, a.orders)
    b = system([50], own_noise=0, common_noise=0)
    check_unpaired(difference(a, b), a, b)


def test_without_noise_of_the_images_one_run_against_seeds_is_students_test():
    quiet = {"own_noise": 0, "common_noise": 0}
    expected = stats.ttest_1samp([1, 4, 6, 13], 0)
    _, bounds, p = difference(system([40], **quiet), system([41, 44, 46, 53], **quiet))
    assert (*bounds, p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_orders_are_paired_by_name_as_the_means_of_their_seeds():
    a = system([10, 50, 14, 90, 27], ["xyz", "yxz", "xyz", "zxy", "xyz"])
    b = system([97, 51, 20, 60], ["zxy", "yxz", "xyz", "yxz"], seed=1)
    means_a = means_of(a, [0, 2, 4], [1], [3])
    means_b = means_of(b, [2], [1, 3], [0])
    gains = means_b.samples - means_a.samples
    check(difference(a, b), (3 + 5.5 + 7) / 3, [(np.array([3, 5.5, 7]), gains)], gains.mean(axis=0))


def test_two_orders_are_enough_to_pair():
    a = system([10, 50], ["xy", "yx"])
    b = system([57, 13], ["yx", "xy"], seed=1)
    gains = b.samples[::-1] - a.samples
    check(difference(a, b), 5, [(np.array([3.0, 7.0]), gains)], gains.mean(axis=0))


@pytest.mark.parametrize(
    ("orders", "members"),
    [
        (["xyz", "xyz", "zyx"], [[0, 1], [2]]),
        (["xyz", "yxz", "zyx"], [[0], [1], [2]]),
        (["xyz", "xyz", "xyz"], [[0], [1], [2]]),
    ],
)
def test_sides_that_share_only_some_orders_are_not_paired(orders, members):
    a = system([10, 50, 14], ["xyz", "yxz", "xyz"])
    b = system([20, 31, 60], orders, seed=1)
    check_unpaired(difference(a, b), means_of(a, [0, 2], [1]), means_of(b, *members))
    check_unpaired(difference(b, a), means_of(b, *members), means_of(a, [0, 2], [1]))


def test_a_draw_that_misses_a_task_is_left_out():
    a = system([40, 43, 52])
    b = system([50, 58], seed=1)
    a.samples[:, 0] = np.nan
    b.samples[:, 1] = np.nan
    known = [Runs(side.values, side.samples[:, 2:], side.orders) for side in (a, b)]
    check_unpaired(difference(a, b), *known)


@pytest.mark.parametrize(("gain", "p"), [(0, 1), (1e-12, 1), (0.001, 0), (-3, 0)])
def test_runs_without_any_variance(gain, p):
    quiet = {"own_noise": 0, "common_noise": 0}
    estimate, bounds, actual = difference(system([40, 40], **quiet), system([40 + gain] * 2, **quiet))
    assert (estimate, *bounds, actual) == pytest.approx((gain, gain, gain, p), abs=1e-9)


def test_p_stays_between_its_floor_and_one():
    assert difference(system([0, 1] * 20), system([1000, 1001] * 20, seed=1))[2] == 1e-12
    assert difference(system([40, 50]), system([44, 46], seed=1))[2] == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("gains", "p"),
    [
        ([*range(1, 20)], 2 * 1 / 20),
        ([-2, -1, 0, *range(1, 17)], 2 * 4 / 20),
        ([1e-12, np.nan, *range(1, 19)], 2 * 2 / 20),
        ([0.001, *range(1, 19)], 2 * 1 / 20),
        ([-1, 0, 0, 1], 1),
    ],
)
def test_two_single_runs_have_a_two_sided_bootstrap_test_in_which_a_tie_counts_against(gains, p, sign):
    gains = sign * np.array(gains, float)
    common = np.arange(len(gains))[None] % 3 * 10.0
    result = difference(Runs(np.array([40.0]), common, [""]), Runs(np.array([47.0]), common + gains, [""]))
    assert (result[0], *result[1], result[2]) == pytest.approx((7, *np.nanquantile(gains, [0.025, 0.975]), p))


def test_an_interval_leaves_out_two_and_a_half_percent_at_each_end():
    assert interval(np.array([np.nan, *range(1001)])) == pytest.approx((25, 975))


@pytest.mark.parametrize("most_cached", [0, 100])
def test_the_draws_are_a_thousand_with_replacement_and_the_same_for_every_system(monkeypatch, most_cached):
    monkeypatch.setattr(bootstrap, "_MOST_CACHED", most_cached)
    random = np.random.default_rng(0)
    expected = [[list(draw).count(unit) for unit in range(5)] for draw in random.integers(5, size=(1000, 5))]
    for weight in (1, 2):
        statistics = Statistics(weight * np.eye(5), lambda sums: {"counts": sums})
        assert (statistics.samples()["counts"] / weight).tolist() == expected


def test_a_metric_is_a_ratio_of_sums_and_needs_two_units_for_an_interval():
    def aggregate(sums):
        return {"ratio": sums[..., 0] / sums[..., 1], "lacking": sums[..., 2] / sums[..., 2]}

    rows = np.array([[1.0, 1, 0], [0, 3, 0], [0, 0, 0]])
    assert Statistics(rows, aggregate).values() == {"ratio": 0.25}
    for units in (2, 3):
        assert Statistics(rows[:units], aggregate).intervals(["ratio", "lacking"]) == {"ratio": (0, 1)}
    assert Statistics(rows[:1], aggregate).intervals(["ratio"]) == {}


@pytest.mark.parametrize("left_out", [(), (0,), (1,), (4,), (0, 2), (1, 2, 3)])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_continual_metrics_are_those_of_the_docs(left_out, seed):
    *cells, untrained = np.random.default_rng(seed).uniform(0, 100, (6, 5))
    matrix = np.array(cells)
    matrix[:, list(left_out)] = np.nan
    tasks = [task for task in range(5) if task not in left_out]
    earlier = [task for task in tasks if task != 4]
    best = max(cells[stage][task] for stage in range(4) for task in earlier)
    so_far = [[cells[stage][task] for task in tasks if task <= stage] for stage in range(5)]
    assert continual_metrics(matrix, left_out, untrained) == pytest.approx(
        {
            "average_accuracy": mean(cells[4][task] for task in tasks),
            "forgetting": mean(max(row[task] for row in cells[task:4]) - cells[4][task] for task in earlier),
            "forgetting_as_published": mean(best - cells[4][task] for task in earlier),
            "backward_transfer": mean(cells[4][task] - cells[task][task] for task in earlier),
            "learning_accuracy": mean(cells[task][task] for task in tasks),
            "average_incremental_accuracy": mean(mean(row) for row in so_far if row),
            "forward_transfer": mean(cells[task - 1][task] - untrained[task] for task in tasks if task != 0),
        }
    )


def test_a_metric_without_its_tasks_or_cells_has_no_value():
    matrix = np.array([[50.0, 10], [30, 80]])
    untrained = np.array([1.0, 2])
    assert continual_metrics(matrix, [0, 1], untrained) == {}
    assert "forgetting" not in continual_metrics(matrix, [0], untrained)
    assert "forward_transfer" not in continual_metrics(matrix, [1], untrained)
    assert np.isnan(forgetting_as_published(np.array([[50, 0, 0], [np.nan, 60, 0], [10, 20, 30]])))
