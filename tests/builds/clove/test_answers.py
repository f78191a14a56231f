import pandas as pd

from benchmark_builder.builds.clove.answers import choose_answers, unique_answer_tasks
from benchmark_builder.questions.funnel import Funnel


def test_an_answer_goes_to_the_scene_where_its_share_is_largest(recipe):
    large = ["desk", "desk", "bed", "bed", "red", "yes", "bed", "bed"]
    rows = pd.DataFrame({"task": ["large"] * 8 + ["small"] * 2, "answer": [*large, "desk", "red"]})
    funnel = Funnel()
    kept = choose_answers(rows, unique_answer_tasks(rows, recipe.answers), recipe.answers, funnel)
    assert set(kept.itertuples(index=False, name=None)) == {
        ("large", "bed", "unique"),
        ("large", "red", "common"),
        ("small", "desk", "unique"),
        ("small", "red", "common"),
    }
    assert [drop.rows for drop in funnel.dropped] == [1, 2]
