"""Which stage a prediction is of, and when missing predictions are those of a limit."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.manifest.limiting import in_drawing_order
from benchmark_builder.scoring.reading.limited import are_of_a_limit
from benchmark_builder.scoring.reading.predictions import Predictions, read_predictions
from benchmark_builder.scoring.sequences.stages import find_stages


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    pd.DataFrame({"qid": range(4), "task": ["ant", "bee", "cow", "7"], "answer": "a"}).to_csv(folder / "mine.csv")
    return cvb.import_manifest(folder / "mine.csv", folder / "mine")


def file(stage=None, trained_on=(None,), task=None):
    """Predictions with a row for each of `trained_on`. A None is a row without that key."""
    rows = [{"qid": 0, "answer": "a"} | ({} if tasks is None else {"trained_on": tasks}) for tasks in trained_on]
    return Predictions(read_predictions(rows)[0].table, stage=stage, task=task)


def by_task(*cells):
    return [file(cell[0], task=cell[1:]) for cell in cells]


@pytest.mark.parametrize(
    ("files", "order", "first_stage", "expected"),
    [
        ([file("2"), file("1"), file("3")], "cow,ant,bee", None, [1, 0, 2]),
        ([file("1")], "cow,ant,bee", None, [0]),
        ([file("0"), file("1"), file("2")], "cow,ant", None, [-1, 0, 1]),
        ([file("0"), file("1")], "cow,ant", 0, [0, 1]),
        ([file("0"), file("1")], "cow,ant", 1, [-1, 0]),
        ([file("0", ["cow"]), file("1")], "cow,ant", None, [0, 1]),
        ([file("0", ["cow", None]), file("1")], "cow,ant", None, [0, 0, 1]),
        (by_task("0cow", "1cow", "1ant"), "cow,ant", None, [0, 1, 1]),
        ([file("ant"), file("cow"), file("cow,ant,bee")], "cow,ant,bee", None, [1, 0, 2]),
        ([file("7"), file("ant")], "7,ant", None, [0, 1]),
        ([file("1", ["cow", None])], "cow,ant", None, [0, 0]),
        ([file(None, ["cow,ant", "", "cow"])], "cow,ant,bee", None, [1, -1, 0]),
        ([file(None, [None, None]), file()], "cow,ant", None, [0, 0, 1]),
    ],
)
def test_each_predictions_stage(manifest, files, order, first_stage, expected):
    tasks, stages = find_stages(files, manifest, order, first_stage)
    assert (tasks, stages.tolist()) == (order.split(","), expected)


@pytest.mark.parametrize(
    ("files", "order", "first_stage", "message"),
    [
        ([file("1")], "cow,ant", 2, "is 0 or 1"),
        ([file(), file()], "cow,ant", 0, "is for a --pattern"),
        ([file("1")], None, None, "needs --order"),
        ([file("3")], "cow,ant", None, "has no stage 3"),
        ([file("2")], "cow,ant", 0, "has no stage 2"),
        ([file("bee")], "cow,ant", None, "has no stage bee"),
        ([file("cow,bee")], "cow,ant", None, "has no stage cow,bee"),
        ([file("ant,cow")], "cow,ant", None, "but the order is cow, ant"),
        ([file("0"), file("1", ["cow,ant"])], "cow,ant", None, "numbered 0 to 1"),
        ([file("0", ["cow"]), file("0"), file("1")], "cow,ant", None, "numbered 0 to 1"),
        ([file("0", ["cow"]), file("1")], "cow,ant,bee", None, "numbered 0 to 1"),
        (by_task("0cow", "0ant", "1cow", "1ant"), "cow,ant", None, "numbered 0 to 1"),
        (by_task("0cow", "1ant"), "cow,ant", None, "numbered 0 to 1"),
        ([file("1"), file("2", ["cow,ant", "cow"])], "cow,ant", None, "trained_on is cow, but by --order"),
        ([file("2", ["ant,cow"])], "cow,ant", None, "trained_on is ant, cow, but by --order"),
        ([file("1", [""])], "cow,ant", None, "trained_on is empty"),
        ([file("1", ["ant", None])], "cow,ant", None, "trained_on is ant, but by --order"),
        ([file(None, ["cow", None])], None, None, "there is no trained_on"),
        ([file(None, ["cow"]), file()], None, None, "there is no trained_on"),
        ([file(None, ["cow,ant,bee"]), file(None, ["cow", "ant,cow"])], None, None, "one score takes one order"),
        ([file(None, ["cow,ant"])], "cow", None, "one score takes one order"),
        ([file(), file(), file()], "cow,ant", None, "2 tasks, but 3 files"),
        ([file()], "cow,ant", None, "2 tasks, but 1 file"),
    ],
)
def test_a_doubtful_stage_is_refused(manifest, files, order, first_stage, message):
    with pytest.raises(cvb.CvbError, match=message):
        find_stages(files, manifest, order, first_stage)


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        ("s9 s10", False),
        ("s10 s9", True),
        ("s10 s11", False),
        ("s1 s10", False),
        ("s19 s12", False),
        ("s20 s1", False),
        ("run1-s10 run1-s9", True),
        ("cow ant", False),
        ("ant cow", True),
        ("after_ANT after_Cow", True),
        ("cow-ant-on-ant cow-ant-last", False),
        ("cow-ant/a-ant cow-ant/b-cow", False),
        ("ant last", False),
        ("cow cow-ant", False),
    ],
)
def test_stage_files_are_refused_only_if_their_names_give_another_order(manifest, names, is_refused):
    paths = [Path(f"{name}.jsonl") for name in names.split()]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"qid": 0, "answer": "a"}')
    if is_refused:
        with pytest.raises(cvb.CvbError, match="out of order"):
            find_stages(read_predictions(paths), manifest, "cow,ant", None)
    else:
        assert find_stages(read_predictions(paths), manifest, "cow,ant", None)[1].tolist() == [0, 1]


def is_of_a_limit(rows, references, columns=()):
    return are_of_a_limit(SimpleNamespace(rows=np.array(rows), files=[SimpleNamespace(table=columns)]), references)


def test_a_limit_has_the_first_draws_of_every_task_and_is_too_many_for_chance():
    references = SimpleNamespace(ids=list(map(str, range(50))), tasks=["x"] * 20 + ["y"] * 30, queries=None)
    x = in_drawing_order(references.ids, range(20))
    y = in_drawing_order(references.ids, range(20, 50))
    assert is_of_a_limit(x[:3] + y[:3], references)  # 1,140 * 4,060 ways to draw them
    assert not is_of_a_limit(x[:3] + y[:2], references)  # 1,140 * 435
    assert not is_of_a_limit(x[:3] + y[1:4], references)
    assert not is_of_a_limit([*x[:2], x[3], *y[:3]], references)
    assert not is_of_a_limit(x, references)
    assert not is_of_a_limit(x + y, references)


def test_a_limit_on_episodes_has_whole_ones_at_even_intervals_and_nothing_else():
    def references(size):
        queries = pd.DataFrame({"episode": np.arange(4 * size) // size, "row": range(4 * size)})
        return SimpleNamespace(ids=range(4 * size), queries=queries)

    drawn = [*range(6), *range(12, 18)]
    assert is_of_a_limit(drawn, references(6))  # 2,704,156 ways to draw them
    assert not is_of_a_limit([*range(5), *range(10, 15)], references(5))  # 184,756
    assert not is_of_a_limit(drawn, references(6), columns=["episode"])
    assert not is_of_a_limit([*drawn, 6], references(6))
    assert not is_of_a_limit(drawn[:-1], references(6))
    assert not is_of_a_limit(range(12), references(6))
