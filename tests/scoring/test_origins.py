"""Which manifest, split and tasks predictions are scored on, and how the score says so."""

import json
import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb


def rows(answer):
    return [
        {"qid": f"{split}-{task}", "split": split, "task": task, "answer": answer}
        for split in ("train", "val", "test")
        for task in "xyz"
    ]


@pytest.fixture(autouse=True)
def mine(jsonl):
    return cvb.import_manifest(jsonl("mine.jsonl", rows("oak")))


def answers(split, tasks="xyz", **labels):
    return [{"qid": f"{split}-{task}", "answer": "oak", **labels} for task in tasks]


@pytest.fixture
def run(mine, jsonl):
    def write(split):
        Path("run/stage-1").mkdir(parents=True)
        record = {"label": "a", "manifest": str(mine.path), "fingerprint": mine.fingerprint, "split": split}
        Path("run/run.json").write_text(json.dumps(record))
        for name in ("predictions.jsonl", "stage-1/predictions.jsonl", f"predictions-mine-{split}.jsonl"):
            jsonl(f"run/{name}", answers(split))

    return write


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("options", [{}, {"manifest": "mine"}, {"ignore_unknown": True}])
def test_any_split_but_test_must_be_named(split, options):
    with pytest.raises(cvb.CvbError, match=f"pass --split {split}"):
        cvb.score(answers(split), **options)
    assert cvb.score(answers(split), split=split, **options).split == split


def test_a_run_names_its_own_split(run):
    run("val")
    assert cvb.score("run").split == "val"
    with pytest.raises(cvb.CvbError, match="pass --split val"):
        cvb.score("run/predictions-mine-val.jsonl")


@pytest.mark.parametrize("path", ["run", "run/stage-1", "run/predictions-mine-test.jsonl"])
def test_a_run_is_scored_only_on_its_own_manifest(run, jsonl, mine, path):
    run("test")
    other = cvb.import_manifest(jsonl("other.jsonl", rows("elm")))
    assert cvb.score(path).metrics["accuracy"] == 100
    with pytest.raises(cvb.CvbError, match=f"of a run on a manifest with the fingerprint {mine.fingerprint[:16]}"):
        cvb.score(path, other)
    shutil.move(mine.path, "elsewhere")
    with pytest.raises(cvb.CvbError, match="Found no manifest with the fingerprint"):
        cvb.score(path)
    assert cvb.score(path, "elsewhere").metrics["accuracy"] == 100


def test_a_runs_predictions_for_another_manifest_are_scored_there(run, jsonl):
    run("test")
    other = cvb.import_manifest(jsonl("other.jsonl", rows("elm")))
    file = jsonl(f"run/predictions-mine-{other.fingerprint[:8]}-test.jsonl", answers("test"))
    assert cvb.score(file, other).metrics["accuracy"] == 0


def test_predictions_can_name_their_tasks_which_must_be_whole():
    result = cvb.score(answers("test", "xz", scored_tasks=["z", "x"]))
    assert result == cvb.score(answers("test"), tasks="xz")
    assert result.subset == "the tasks x, z (2 of 3 questions)"
    assert cvb.score(answers("test", scored_tasks="xyz")).subset is None
    with pytest.raises(cvb.CvbError, match="1 prediction missing"):
        cvb.score(answers("test", "x", scored_tasks=["z", "x"]))


def test_a_sequence_that_lacks_a_task_says_so():
    result = cvb.score(answers("test", trained_on="y") + answers("test", trained_on="yx"))
    assert "|tasks:x,y|questions:2-of-3-" in result.signature


def test_skipped_images_are_in_the_signature():
    result = cvb.score(answers("test", skipped_images="12-0a1b2c3d"))
    assert (result.skipped_images, "|skipped:12-0a1b2c3d|" in result.signature) == (12, True)
    assert cvb.score(answers("test", skipped_images="")) == cvb.score(answers("test"))
    with pytest.raises(cvb.CvbError, match="must be a number of images"):
        cvb.score(answers("test", skipped_images="some"))
