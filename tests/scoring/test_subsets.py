import json
import re

import pandas as pd
import pytest

import benchmark_builder as cvb

ANSWERS = ["red", "red", "red", "blue"]


@pytest.fixture(autouse=True)
def manifest(jsonl):
    """Three tasks. Each has the test questions x0 to x3, say, on an image each, and trains on the same texts."""
    rows = [
        {
            "question_id": f"{prefix}{task}{n}",
            "task": task,
            "split": split,
            "question": f"Is it {word}?",
            "answer": word,
        }
        for split, prefix in (("train", "train-"), ("test", ""))
        for task in "xyz"
        for n, word in enumerate(ANSWERS)
    ]
    return cvb.import_manifest(jsonl("mine.jsonl", rows))


def answers(right, wrong="", **more):
    return [
        {"question_id": key, "task": key[0], "answer": ANSWERS[int(key[1])] if key in right else "no", **more}
        for key in f"{right} {wrong}".split()
    ]


def test_only_the_predicted_questions_and_tasks_count(jsonl, cli):
    file = jsonl("a.jsonl", answers("x0 z3", "z0 z1 z2"))
    result = json.loads(cli("score", file, "--subset", "--json").stdout)
    assert result["metrics"] == {"accuracy": 40, "average_accuracy": 62.5}
    assert {task: (row["questions"], row["accuracy"]) for task, row in result["tasks"].items()} == {
        "x": (1, 100),
        "z": (4, 25),
    }
    assert re.search(r"\|split:test\|questions:5-of-12-[0-9a-f]{8}\|accuracy:", result["signature"])
    assert result["notes"] == ["Only 5 of the 12 questions are scored."]
    assert "or --subset" in cli("score", file).stderr


def test_the_rows_can_say_so_and_their_order_does_not_matter():
    assert cvb.score(answers("x0 y1", "y2", subset=True)[::-1]) == cvb.score(answers("x0 y1", "y2"), subset=True)
    with pytest.raises(cvb.CvbError, match="9 predictions missing"):
        cvb.score(answers("x0 y1", "y2", subset=False))


def test_the_whole_split_is_no_subset():
    whole = answers("x0 x1 x2 x3 y0 y1", "y2 y3 z0 z1 z2 z3")
    assert cvb.score(whole, subset=True) == cvb.score(whole)


def test_only_the_subsets_images_are_resampled():
    assert cvb.score(answers("z3"), subset=True).intervals == {}


def test_a_sequence_averages_over_the_tasks_that_have_questions():
    stages = [
        *answers("y0 y1", trained_on="x"),
        *answers("y0 y1", trained_on="xy"),
        *answers("y0 z0", "y1", trained_on="xyz"),
    ]
    result = cvb.score(stages, subset=True)
    assert result.matrix == [[None, 100, None], [None, 100, None], [None, 50, 100]]
    expected = {"average_accuracy": 75, "forgetting": 50, "forgetting_as_published": 50, "backward_transfer": -50}
    expected |= {"learning_accuracy": 100, "average_incremental_accuracy": 87.5}
    assert (result.metrics, list(result.tasks)) == (expected, ["y", "z"])


def test_in_a_sequence_the_subset_is_the_union_over_stages():
    stages = answers("x1", trained_on="x") + answers("x1 x3 y0", trained_on="xy")
    with pytest.raises(cvb.CvbError, match=r"1 prediction missing .* in x after x: x3\."):
        cvb.score(stages, subset=True)
    assert cvb.score(stages, subset=True, allow_missing=True).matrix == [[50, None], [100, 100]]


def test_only_equal_subsets_can_be_compared():
    first = answers("x0", "x1")
    assert cvb.compare(first, answers("x1 x0"), subset=True).metrics["accuracy"]["difference"] == 50
    with pytest.raises(cvb.CvbError, match="different questions"):
        cvb.compare(first, answers("x0 x2"), subset=True)


def test_a_report_has_a_table_for_each_subset_with_baselines_on_that_subset(jsonl):
    first = jsonl("first.jsonl", answers("x0", "x3", subset=True))
    table = pd.read_csv(cvb.write_report(first, "a.csv"), index_col="Method")["Average accuracy"]
    # On the whole split the most frequent answer would get 75.
    assert table.to_dict() == {"first": 50, "Most frequent answer (blind)": 50, "Question only (blind)": 100}
    second = jsonl("second.jsonl", answers("x0 y0", subset=True))
    assert cvb.write_report([first, second], "a.html").read_text().count('<h2 id="results-') == 2


def test_on_vqacl_only_the_first_task_of_the_benchmark_is_left_out_of_the_novel_score(vqacl):
    rows = vqacl.table("test", tasks=list(vqacl.tasks)[1:3])
    rows["answer"] = rows["answer"].where(rows["task"] == list(vqacl.tasks)[1], "wrong")
    records = rows[["question_id", "answer"]].to_dict("records")
    result = cvb.score(records, vqacl, subset=True, novel_group="G1")
    assert result.metrics["seen_accuracy"] == result.metrics["novel_accuracy"] == 50
    assert not any("six_task" in text for text in (*result.metrics, *result.notes))
