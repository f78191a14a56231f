import json
from pathlib import Path

import pytest

import benchmark_builder as cvb


@pytest.fixture
def table(jsonl):
    """The rows of a report on these files, of which the first is right and the others are wrong."""
    cvb.import_manifest(jsonl("mine.jsonl", [{"qid": 1, "answer": "a"}]))

    def report(*names, paths=None):
        for at, name in enumerate(names):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            jsonl(name, [{"qid": 1, "answer": "b" if at else "a"}])
        lines = cvb.write_report(paths or names, "table.csv").read_text().splitlines()[1:]
        return {line.split(",")[0]: float(line.split(",")[1]) for line in lines}

    return report


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x/a/eval/out.jsonl x/b/eval/out.jsonl", {"a/out": 100, "b/out": 0}),
        ("a/last/predictions.jsonl b/last/predictions.jsonl", {"a/last": 100, "b/last": 0}),
        ("a/out.jsonl a/out.json", {"jsonl/out": 100, "json/out": 0}),
        ("a/seed1/out.jsonl a/seed2/out.jsonl b/seed1/out.jsonl", {"a/out": 50, "b/out": 0}),
        ("a/seed1/predictions.jsonl a/seed2/predictions.jsonl b/seed1/predictions.jsonl", {"a": 50, "b": 0}),
        ("a.jsonl b.jsonl", {"a": 100, "b": 0}),
    ],
)
def test_only_seeds_are_averaged(table, names, expected):
    assert table(*names.split()) == expected


def test_runs_of_one_label_with_other_settings_are_apart_and_an_unfinished_one_is_left_out(table, caplog):
    for name, seed, rate in (("p", 0, 1), ("q", 1, 1), ("r", 0, 2), ("s", 0, 1)):
        Path("runs", name).mkdir(parents=True)
        Path("runs", name, "run.json").write_text(json.dumps({"label": "ewc", "seed": seed, "settings": {"lr": rate}}))
    names = [f"runs/{name}/predictions.jsonl" for name in ("p", "q", "r", "s/stage-1")]
    assert table(*names, paths="runs") == {"ewc (p)": 50, "ewc (r)": 0}
    assert "Left out 1 unfinished run: runs/s." in caplog.text
