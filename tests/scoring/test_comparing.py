import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

import benchmark_builder as cvb


def system(right):
    return [{"question_id": n, "answer": "yes" if n in right else "no"} for n in range(1000)]


@pytest.fixture(autouse=True)
def _manifest(jsonl):
    cvb.import_manifest(jsonl("mine.jsonl", system(range(1000))))


def test_pairing_finds_a_gain_that_the_two_intervals_hide(jsonl, cli):
    result = json.loads(
        cli("compare", jsonl("a.jsonl", system(range(500))), jsonl("b.jsonl", system(range(515))), "--json").stdout
    )
    assert result["a"]["intervals"]["accuracy"][1] > result["b"]["metrics"]["accuracy"]
    accuracy = result["metrics"]["accuracy"]
    assert (accuracy["difference"], accuracy["p"] < 0.005, accuracy["interval"][0] > 0) == (
        pytest.approx(1.5),
        True,
        True,
    )


def test_p_is_near_mcnemars():
    p = cvb.compare(system(range(500)), system(range(100, 620))).metrics["accuracy"]["p"]
    assert p == pytest.approx(binomtest(100, 220).pvalue, abs=0.04)


def test_a_system_does_not_differ_from_itself():
    assert cvb.compare(system(range(500)), system(range(500))).metrics["accuracy"] == {
        "difference": 0,
        "interval": (0, 0),
        "p": 1,
    }


def test_other_questions_cannot_be_paired(jsonl):
    cvb.import_manifest(jsonl("other.jsonl", other := [{"question_id": "x", "answer": "a"}]))
    with pytest.raises(cvb.CvbError, match="different questions"):
        cvb.compare(system([]), other)


@pytest.fixture
def three_tasks(jsonl):
    rows = [{"question_id": f"{task}{n}", "task": task, "answer": "yes"} for task in "xyz" for n in range(4)]
    return cvb.import_manifest(jsonl("three.jsonl", rows))


def once(right=2, tasks="xyz", **labels):
    """One evaluation, with `right` of each task's four answers right."""
    return [{"qid": f"{t}{n}", "answer": "yes" if n < right else "no", **labels} for t in tasks for n in range(4)]


def sequence(order="xyz", right=2, **labels):
    return [one for stage in range(len(order)) for one in once(right, trained_on=order[: stage + 1], **labels)]


def run(folder, manifest, records, **fields):
    record = {"label": "ewc", "method": "ewc", "manifest": str(manifest.path), "fingerprint": manifest.fingerprint}
    Path(folder).mkdir(parents=True)
    Path(folder, "run.json").write_text(json.dumps(record | fields))
    Path(folder, "predictions.jsonl").write_text("".join(json.dumps(one) + "\n" for one in records))


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (sequence("xy"), sequence("xyz"), {}, "trained on different tasks"),
        (sequence("xy"), sequence("xz"), {}, "trained on different tasks"),
        (sequence("xy"), sequence("xyz"), {"tasks": "x"}, "trained on different tasks"),
        (sequence(), [sequence(), sequence("xy")], {}, "trained on different tasks"),
        (sequence("xy"), sequence(), {"order": "xyz"}, "no metric in common"),
        (sequence("xy"), once(), {}, "different questions or tasks"),
        (once(), once(tasks="xy", scored_tasks="xy"), {}, "different questions or tasks"),
        (once(), [once(), once(3, "xy", subset=True)], {}, "different questions or tasks"),
        (once(), once(skipped_images="2-0a0a0a0a"), {}, "skipped:2-0a0a0a0a"),
        (once(skipped_images="2-0b0b0b0b"), once(skipped_images="2-0a0a0a0a"), {}, "different protocols"),
        (once(), [once(), sequence()], {}, "runs of B are not of one system"),
        ([once(), once(3, shuffled_images=True)], once(), {}, "runs of A are not of one system"),
        ([once(seed=1), once(3, seed=1)], once(), {}, "both have the seed 1"),
    ],
)
def test_unlike_runs_share_no_test(three_tasks, a, b, options, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.compare(a, b, three_tasks, **options)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sequence("xyz"), sequence("zyx", 3)),
        (sequence(), once(3)),
        (once(), once(3, shuffled_images=True)),
        (sequence("yx"), once(3, "xy", scored_tasks=["y", "x"], shuffled_images=True)),
        (sequence("yx"), once(3, "xy", subset=True)),
        (once(skipped_images="2-0a0a0a0a"), once(3, skipped_images="2-0a0a0a0a")),
    ],
)
def test_runs_on_the_same_questions_share_a_test(three_tasks, a, b):
    assert cvb.compare(a, b, three_tasks).metrics["average_accuracy"]["difference"] == 25


def test_a_side_has_one_model_selection(vqg23):
    queries = pd.concat(one.query.assign(episode=one.number) for one in vqg23.episodes(limit=2))
    fixed = queries[["episode", "question_id", "task"]].assign(question="why?", subset=True)
    chosen = fixed.assign(question="who?", selection="best-test-cider")
    with pytest.raises(cvb.CvbError, match="runs of B are not of one system"):
        cvb.compare(fixed, [fixed, chosen], vqg23)


def test_each_order_counts_once_however_many_seeds_it_has(three_tasks):
    b = [sequence("xyz", 1), sequence("xyz", 3), sequence("zyx", 4)]
    result = cvb.compare(sequence(right=0), b, three_tasks)
    assert result.b.metrics["average_accuracy"] == result.metrics["average_accuracy"]["difference"] == 75


def test_a_copied_run_is_no_second_seed(three_tasks, caplog):
    run("a", three_tasks, sequence(right=0), seed=0)
    run("b/first", three_tasks, sequence(right=1), seed=1)
    run("b/second", three_tasks, sequence(right=3), seed=2)
    expected = cvb.compare("a", "b").metrics
    shutil.copytree("b/second", "b/backup")
    pd.DataFrame(sequence(right=3)[::-1]).to_csv("second-seed3.csv")
    result = cvb.compare("a", [["second-seed3.csv"], ["b"]], three_tasks)
    assert (len(result.runs["b"]), result.metrics) == (2, expected)
    assert caplog.text.count("is a copy of") == 2


def test_two_recorded_seeds_count_though_their_answers_are_equal(three_tasks):
    for seed in (1, 2):
        run(f"b/{seed}", three_tasks, sequence(), seed=seed)
    assert len(cvb.compare("b/1", "b").runs["b"]) == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"seed": 1}, "both have the seed 1"),
        ({"images": {"train": "1", "test": "2"}}, "had different test images"),
        ({"revisions": {"bert": "2"}}, "had different weights of bert"),
        ({"skipped_images": "1-ab"}, "skipped:1-ab"),
        ({"method": "mas"}, "runs of 2 systems"),
        ({"model": "siglip"}, "runs of 2 systems"),
        ({"settings": {"penalty": {"strength": 2}}}, "runs of 2 systems"),
        ({"code": {"method": {"sha256": "0"}}}, "runs of 2 systems"),
    ],
)
def test_a_side_is_the_seeds_of_one_system(three_tasks, fields, message):
    run("b/first", three_tasks, sequence(), seed=1, images={"test": "1"}, revisions={"bert": "1"})
    run("b/second", three_tasks, sequence(right=3), **{"seed": 2} | fields)
    with pytest.raises(cvb.CvbError, match=message):
        cvb.compare("b/first", "b")


def test_an_unfinished_run_is_not_left_out_of_a_side(three_tasks):
    for seed in (1, 2):
        run(f"b/{seed}", three_tasks, sequence(), seed=seed)
    Path("b/2/predictions.jsonl").unlink()
    with pytest.raises(cvb.CvbError, match="1 unfinished run"):
        cvb.compare("b/1", "b")
    Path("b/2/run.json").write_text(json.dumps({"failure": "The loss diverged."}))
    with pytest.raises(cvb.CvbError, match=r"b/2 has failed.*The loss diverged"):
        cvb.compare("b/1", "b")


def test_seeds_that_disagree_widen_the_interval(jsonl, cli):
    a = [jsonl(f"a{right}.jsonl", system(range(right))) for right in (400, 500, 600)]
    b = [jsonl(f"b{right}.jsonl", system(range(right))) for right in (450, 550, 650)]
    assert cvb.compare(a[1], b[1]).metrics["accuracy"]["p"] < 0.01
    result = json.loads(cli("compare", *a, "vs", *b, "--json").stdout)
    accuracy = result["metrics"]["accuracy"]
    assert (accuracy["difference"], accuracy["p"] > 0.5) == (pytest.approx(5), True)
    assert (result["a"]["metrics"]["accuracy"], len(result["runs"]["b"])) == (pytest.approx(50), 3)
    assert cvb.compare("a*.jsonl", [[file] for file in b]).to_dict()["metrics"]["accuracy"]["p"] == accuracy["p"]
