import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark_builder.builds.clove.smoothing import smooth, smoothed_counts
from benchmark_builder.questions.funnel import Funnel

COUNTS = [1000, 400, 200, 100, 50, 20]


def test_gqas_two_passes(recipe):
    local = msgspec.structs.replace(recipe.smoothing, head_offset=2, ratio=1.25, ratio_limit=1.4)
    assert smoothed_counts(COUNTS, recipe.smoothing) == pytest.approx([270.6, 220, 200, 100, 50, 20], abs=0.05)
    assert smoothed_counts(COUNTS, local) == pytest.approx([281.6, 220, 200, 100, 50, 20], abs=0.05)


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=40))
def test_smoothing_only_thins_and_keeps_the_order(recipe, counts):
    counts = sorted(counts, reverse=True)
    smoothed = smoothed_counts(counts, recipe.smoothing)
    assert np.all((smoothed >= 1) & (smoothed <= counts))
    assert np.all(np.diff(smoothed) <= 1e-9)


def test_each_group_is_smoothed_apart(recipe):
    answers = [*np.repeat(list("abcdef"), COUNTS), *"aaa"]
    rows = pd.DataFrame({"answer": answers, "task": ["one"] * sum(COUNTS) + ["two"] * 3})
    rows = rows.assign(question_id=rows.index.astype(str), split="train", answer_scope="common", sort_key=0.5)
    kept = smooth(rows, recipe.smoothing, 0, Funnel())
    assert kept.groupby(["task", "answer"]).size().tolist() == [271, 220, 200, 100, 50, 20, 3]
