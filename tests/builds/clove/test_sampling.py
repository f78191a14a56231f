import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from benchmark_builder.builds.clove.recipe import Sizes
from benchmark_builder.builds.clove.sampling import sample_scopes, sample_stream, with_sort_keys
from benchmark_builder.questions.funnel import Funnel


def cell(ids, topped_up=False):
    rows = pd.DataFrame({"question_id": list(map(str, ids)), "task": "a", "split": "train"}, dtype="str")
    return with_sort_keys(rows, 0, topped_up)


@given(st.integers(0, 15), st.integers(1, 15), st.integers(1, 10))
def test_half_and_half_unless_a_scope_is_short(common, unique, half):
    rows = cell(range(common + unique)).assign(answer_scope=["common"] * common + ["unique"] * unique)
    kept = sample_scopes(rows, Sizes(2 * half, 0, 1), 0.5, Funnel())["answer_scope"].tolist()
    assert len(kept) == min(2 * half, common + unique)
    assert kept.count("common") >= min(half, common)
    assert kept.count("unique") >= min(half, unique)


def test_topping_up_fills_only_the_free_places_and_repeats_no_id():
    batches = [cell(range(6)), cell(range(50), topped_up=True), cell(range(50), topped_up=True)]
    kept = sample_stream(batches, Sizes(10, 0, 1), Funnel())["question_id"].astype(int)
    assert (len(kept), kept.nunique(), (kept < 6).sum()) == (10, 10, 6)
