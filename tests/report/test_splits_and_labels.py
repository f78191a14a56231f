"""A sweep's folder holds validation runs and test runs, whose folders' names say nothing."""

import json
import logging
from itertools import count
from pathlib import Path

import pytest

import benchmark_builder as cvb


def answers(split, right, **columns):
    """Each of the two tasks has `right` of four answers right."""
    return [
        {"question_id": f"{split}{task}{n}", "answer": "yes" if n < right else "no", **columns}
        for task in "xy"
        for n in range(4)
    ]


def write(file, records):
    Path(file).write_text("\n".join(map(json.dumps, records)))


@pytest.fixture
def run(jsonl, caplog):
    caplog.set_level(logging.INFO, "benchmark_builder")
    rows = [
        {"question_id": f"{split}{task}{n}", "task": task, "split": split, "question": "Is it?", "answer": "yes"}
        for split in ("train", "val", "test")
        for task in "xy"
        for n in range(4)
    ]
    manifest = cvb.import_manifest(jsonl("mine.jsonl", rows))
    numbers = count()

    def write_run(method, split, right, seed=0, strength=None, **sweep):
        folder = Path(f"runs/hash{next(numbers)}")
        folder.mkdir(parents=True)
        record = {"label": method, "method": method, "split": split, "seed": seed, "order": ["x", "y"]}
        record |= {"manifest": str(manifest.path), "fingerprint": manifest.fingerprint, "sweep": sweep or None}
        if strength:
            record |= {"label": f"{method} m.strength={strength}", "settings": {"m": {"strength": strength}}}
        (folder / "run.json").write_text(json.dumps(record))
        if right is not None:
            stages = answers(split, 4, trained_on="x") + answers(split, right, trained_on="xy")
            write(folder / "predictions.jsonl", stages)
        return folder

    return write_run


@pytest.fixture
def tuned(run):
    run("si", "val", 1, strength=1, position=0)
    run("si", "val", 3, strength=10, position=1)
    run("ewc", "val", 2, position=2)
    for seed in (0, 1):
        run("ewc", "test", seed, seed, position=2, settings_tried=1, selected_by="average_accuracy")
        run("si", "test", 2, seed, strength=10, position=1, settings_tried=2, selected_by="average_accuracy")


def averages(table):
    return list(table["Average accuracy"].items())


@pytest.mark.usefixtures("tuned")
@pytest.mark.parametrize("split", [None, "test"])
def test_the_test_table_passes_over_validation_runs_and_says_how_methods_were_tuned(run, rows, caplog, split):
    run("si", "val", None, strength=100)
    assert averages(rows(split=split)) == [("si m.strength=10", 50), ("ewc", 12.5)]
    assert "Passed over 3 validation runs" in caplog.text
    text = cvb.write_report("runs", "a.tex", split=split).read_text()
    assert "best by average accuracy is shown: 2 for si m.strength=10; 1 for ewc." in text
    assert "unfinished" not in text


@pytest.mark.usefixtures("tuned")
def test_the_validation_table_has_no_test_score(rows, caplog):
    table = rows(split="val")
    assert averages(table) == [("si m.strength=1", 25), ("si m.strength=10", 75), ("ewc", 50)]
    assert set(table["Notes"]) == {"val split"}
    assert "made on another split: si m.strength=10 (seed 1), ewc (seed 1)." in caplog.text
    curve = rows(split="val", over="m.strength", labels=["si*", "ewc"])
    assert curve.iloc[0, :2].tolist() == [25, 75]
    assert list(rows(split="val", labels=["ewc", "*=10"]).index) == ["ewc", "si m.strength=10"]


def test_validation_runs_alone_are_marked_and_named_paths_keep_their_order(run, rows):
    folders = [run("b", "val", 1, position=1), run("a", "val", 2, position=2), run("c", "val", 3, position=0)]
    assert list(rows()["Notes"].items()) == [(label, "val split") for label in "cba"]
    assert list(rows(folders).index) == ["b", "a", "c"]
    assert list(rows([*folders, run("a", "test", 0)])["Average accuracy"].items()) == [("a", 0)]


def test_a_test_run_is_scored_on_validation_by_its_added_file(run, rows):
    folders = [run("a", "test", 0, seed) for seed in (0, 1)]
    calls = [
        lambda: rows(split="val"),
        lambda: cvb.score(folders[0], split="val"),
        lambda: cvb.compare("runs", "runs", split="val"),
    ]
    for call in calls:
        with pytest.raises(cvb.CvbError, match=r"(?s)a \(seeds? 0.*cvb predict runs/hash0 --split val"):
            call()
    for folder, right in zip(folders, (1, 3), strict=True):
        write(folder / "predictions-mine-val.jsonl", answers("val", right))
    write(folders[0] / "predictions-mine-val-shuffled.jsonl", answers("val", 0, shuffled_images=True))
    write(folders[0] / "predictions-mine-test-shuffled.jsonl", answers("test", 4, shuffled_images=True))
    run("b", "val", 4)
    assert averages(rows(split="val")) == [("a", 50), ("b", 100), ("a (shuffled images)", 0)]
    assert averages(rows()) == [("a", 0), ("a (shuffled images)", 100)]
    assert cvb.score([folders[1]], split="val").metrics["average_accuracy"] == 75
    assert cvb.compare("runs", labels=["a", "b"], split="val").metrics["average_accuracy"]["difference"] == 50
    assert "On the whole val split." in cvb.write_report("runs", "a.html", split="val").read_text()


def test_a_file_added_for_another_manifest_is_not_the_runs_validation_score(run, rows):
    folder = run("a", "test", 0)
    write(folder / "predictions-mine-0123abcd-val.jsonl", answers("val", 4))
    with pytest.raises(cvb.CvbError, match="cvb predict runs/hash0 --split val"):
        cvb.score(folder, split="val")
    write(folder / "predictions-mine-val.jsonl", answers("val", 1))
    assert averages(rows(split="val")) == [("a", 25)]


def test_a_record_that_names_no_split_is_scored_on_the_one_that_is_given(run, rows):
    folder = run("a", "val", 1)
    (folder / "run.json").write_text(json.dumps({"label": "a"}))
    assert averages(rows(split="val")) == [("a", 25)]


@pytest.mark.usefixtures("tuned")
def test_labels_choose_the_sides_of_a_comparison(run, cli):
    run("other", "test", None)
    result = cvb.compare("runs", labels=["ewc", "si*"])
    assert result.metrics["average_accuracy"]["difference"] == 37.5
    printed = cli("compare", "runs", "--label", "ewc", "--label", "si*").stdout
    assert "A: ewc (seeds 0, 1)\nB: si m.strength=10 (seeds 0, 1)\n" in printed
    on_validation = cvb.compare("runs", labels=["*=1", "*=10"], split="val")
    assert on_validation.metrics["average_accuracy"]["difference"] == 50


@pytest.mark.usefixtures("tuned")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["si", "ewc"]}, r"no run is called 'si'. The labels are:\n  si m.strength=10\n  ewc\n  new$"),
        ({"labels": ["si*", "ewc"], "split": "val"}, r"2 systems:\n  si m.strength=1 \(seed 0\)\n  si m.strength=10 "),
        ({"labels": ["ewc", "new"]}, r"1 unfinished run: new \(seed 3\)\."),
        ({"labels": ["ewc"]}, "takes --label twice"),
        ({}, "needs two sides"),
    ],
)
def test_a_comparisons_messages_give_labels(run, options, message):
    run("new", "test", None, seed=3)
    with pytest.raises(cvb.CvbError, match=message):
        cvb.compare("runs", **options)


def test_validation_is_not_compared_with_test(run):
    with pytest.raises(cvb.CvbError, match=r"a \(seed 0\) is scored on the val split, and b \(seed 0\) on the test"):
        cvb.compare(run("a", "val", 1), run("b", "test", 1))
