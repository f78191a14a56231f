import numpy as np
import pandas as pd

from benchmark_builder.lottery import draw, places

IDS = pd.Series([f"gqa:{number}" for number in range(20_000)])


def test_draws_are_uniform_and_independent():
    first, other_seed, other_purpose = draw(IDS, 0, "a"), draw(IDS, 1, "a"), draw(IDS, 0, "b")
    assert np.histogram(first, 10, (0, 1))[0].min() > 1850
    assert np.abs(np.corrcoef([first, other_seed, other_purpose]) - np.eye(3)).max() < 0.03


def test_places_count_within_groups():
    rows = pd.DataFrame({"task": list("abab")}, index=[7, 7, 1, 0])
    assert places(rows, ["task"], np.array([0.9, 0.1, 0.2, 0.5])).tolist() == [1, 0, 0, 1]
