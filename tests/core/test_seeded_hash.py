import numpy as np
import pandas as pd

from benchmark_builder.core.seeded_hash import rank_within, uniform

IDS = pd.Series([f"gqa:{number}" for number in range(20_000)])


def test_draws_are_uniform_and_independent():
    first, other_seed, other_salt = uniform(IDS, 0, "a"), uniform(IDS, 1, "a"), uniform(IDS, 0, "b")
    assert np.histogram(first, 10, (0, 1))[0].min() > 1850
    assert np.abs(np.corrcoef([first, other_seed, other_salt]) - np.eye(3)).max() < 0.03


def test_ranks_count_within_groups():
    rows = pd.DataFrame({"task": list("abab")}, index=[7, 7, 1, 0])
    assert rank_within(rows, ["task"], np.array([0.9, 0.1, 0.2, 0.5])).tolist() == [1, 0, 0, 1]
