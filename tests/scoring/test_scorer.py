import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb

# Ten questions in each of three tasks, on five images each.
REFERENCES = [
    {"question_id": f"{task[0]}{n}", "image_id": f"{task}{n // 2}", "task": task, "answer": "yes"}
    for task in ("birds", "cars", "dogs")
    for n in range(10)
]
MATRIX = {"c": {"c": 9, "b": 2}, "cb": {"c": 5, "b": 8}, "cbd": {"c": 6, "b": 4, "d": 10}}


@pytest.fixture
def manifest(jsonl):
    return cvb.import_manifest(jsonl("mine.jsonl", REFERENCES))


def answers(right, **more):
    """`right` maps a task's letter to its number of right answers."""
    return [
        {"question_id": f"{letter}{n}", "answer": "yes" if n < count else "no", **more}
        for letter, count in right.items()
        for n in range(10)
    ]


def sequence(matrix=MATRIX):
    return [record for stage, right in matrix.items() for record in answers(right, trained_on=stage)]


def test_a_file_alone_is_enough(manifest, jsonl, cli):
    result = json.loads(cli("score", jsonl("predictions.jsonl", answers({"b": 10, "c": 5, "d": 0})), "--json").stdout)
    assert result["metrics"] == {"accuracy": 50, "average_accuracy": 50}
    assert result["tasks"]["birds"] == {"questions": 10, "accuracy": 100, "interval": [100, 100]}
    fingerprint = manifest.fingerprint[:16]
    assert (
        result["signature"]
        == f"manifest:mine|fingerprint:{fingerprint}|split:test|accuracy:textvqa|cvb:{cvb.__version__}"
    )


def test_every_format(manifest, jsonl):
    rows = pd.DataFrame(answers({"b": 1, "c": 2, "d": 3}))
    rows.to_json("vqa.json", orient="records")
    rows.set_axis(["questionId", "prediction"], axis=1).to_json("gqa.json", orient="records", indent=2)
    rows.rename(columns={"answer": "text"}).assign(answer_id="x").to_json("llava.jsonl", orient="records", lines=True)
    rows.to_csv("a.csv")
    rows.to_csv("a.tsv", sep="\t")
    rows.to_parquet("a.parquet")
    rows[:7].to_csv("shard1.csv")
    rows[5:].to_csv("shard2.csv")
    for given in ("vqa.json", "gqa.json", "llava.jsonl", "a.csv", "a.tsv", "a.parquet", ["shard1.csv", "shard2.csv"]):
        assert cvb.score(given).metrics["accuracy"] == 20


def test_a_sequence(manifest, jsonl, cli):
    result = cvb.score(sequence())
    assert result.order == ["cars", "birds", "dogs"]
    assert result.matrix == [[90, 20, None], [50, 80, None], [60, 40, 100]]
    expected = {"average_accuracy": 200 / 3, "forgetting": 35, "forgetting_as_published": 40, "backward_transfer": -35}
    expected |= {"learning_accuracy": 90, "average_incremental_accuracy": (90 + 65 + 200 / 3) / 3}
    assert result.metrics == pytest.approx(expected)
    assert "|order:cbd|" in result.signature
    assert cli("score", jsonl("a.jsonl", sequence())).stdout.splitlines()[2].split() == [
        "cars",
        "90.00",
        "20.00",
        "missing",
    ]


def test_stages_as_names_or_as_files(manifest, jsonl):
    named = [{**record, "trained_on": manifest.order(record["trained_on"])} for record in sequence()]
    pd.DataFrame(named).to_csv("named.csv")
    files = [jsonl(f"{stage}.jsonl", answers(right)) for stage, right in MATRIX.items()]
    assert cvb.score(named[::-1]) == cvb.score("named.csv") == cvb.score(files, order="cbd") == cvb.score(sequence())


def test_a_metric_that_needs_a_missing_cell_is_left_out(manifest):
    result = cvb.score(sequence(MATRIX | {"cb": {"b": 8}}), allow_missing=True)
    assert (
        list(result.metrics) == list(result.intervals) == ["average_accuracy", "backward_transfer", "learning_accuracy"]
    )
    assert "forgetting, average_incremental_accuracy" in result.notes[0]


def test_missing_predictions_on_request(manifest):
    result = cvb.score(answers({"b": 10, "c": 10}), allow_missing=True)
    assert result.metrics["accuracy"] == pytest.approx(200 / 3)
    assert "|missing:wrong|" in result.signature


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        (answers({"b": 1, "c": 1}), {}, "10 predictions missing .*: d0, d1, d2, d3, d4 and 5 more.*--allow-missing"),
        (sequence()[1:], {}, "1 prediction missing .* in cars after cars: c0"),
        (answers({"b": 1, "x": 1}), {}, "record 10: 10 unknown ids.*x0"),
        (answers({"b": 1}) + answers({"b": 3}), {}, "2 questions with conflicting predictions: b1, b2"),
        (sequence({"c": {"c": 1}, "b": {"b": 1}}), {}, "must list every task trained so far"),
        (sequence(), {"order": "bcd"}, "but the order is birds, cars, dogs"),
        (sequence() + answers({"b": 1}), {}, "there is no trained_on"),
        (sequence({"cx": {"c": 1}}), {}, "record 0: trained_on cannot be read"),
        (answers({"b": 1}), {"order": "bcd"}, "3 tasks, but 1 file"),
        (answers({"b": 1}, prediction="no"), {}, "both answer and prediction"),
    ],
)
def test_mistakes(manifest, records, options, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.score(records, manifest, **options)


def test_texts_are_no_predictions(manifest):
    with pytest.raises(TypeError):
        cvb.score({"b0": "yes"}, manifest)


def test_odd_answers_shift_nothing_and_are_counted(manifest):
    records = answers({"b": 10, "c": 10, "d": 10})
    for record, answer in zip(
        records, ["yes\r", "\fyes\u2028", "|||yes", "<think>hm</think> yes", "", " "], strict=False
    ):
        record["answer"] = answer
    Path("a.jsonl").write_text("\n".join(json.dumps(record, ensure_ascii=False) for record in records))
    result = cvb.score("a.jsonl", clean=False)
    assert result.metrics["accuracy"] == pytest.approx(100 * 26 / 30)
    assert [note.split(",")[0] for note in result.notes] == ["1 answer with <think> reasoning", "2 empty answers."]


def test_the_manifest_must_be_the_only_one(manifest):
    with pytest.raises(cvb.CvbError, match=r"No manifest .* 20 ids \(manifests/mine has 10\)"):
        cvb.score(answers({"b": 1, "x": 1}))
    shutil.copytree(manifest.path, "manifests/twin")
    with pytest.raises(cvb.CvbError, match=r"Several manifests .*mine, manifests/twin"):
        cvb.score(sequence())


def test_an_id_in_two_tasks_needs_its_task(jsonl):
    rows = [{"question_id": 1, "task": "a", "answer": "red"}, {"question_id": 1, "task": "b", "answer": "blue"}]
    cvb.import_manifest(jsonl("a.jsonl", rows))
    assert cvb.score(rows).metrics["accuracy"] == 100
    with pytest.raises(cvb.CvbError, match="Give its `task` too"):
        cvb.score([{"question_id": 1, "answer": "red"}])


def test_upstream_ids_the_val_split_and_the_sample_mark(function):
    rows = function.table("val")
    records = [{"question_id": row.question_id.partition(":")[2], "answer": row.answer} for row in rows.itertuples()]
    result = cvb.score(records, function, split="val")
    assert result.metrics["accuracy"] == 100
    assert "clove-function-sample" in result.signature
    assert "|split:val|" in result.signature
    assert "miniature sources" in result.notes[-1]
    with pytest.raises(cvb.CvbError, match="lost their leading zeros"):
        cvb.score([{**record, "question_id": int(record["question_id"])} for record in records], function, split="val")


@pytest.mark.parametrize(("per_image", "half_width"), [(1, 3.1), (10, 9.8)])
def test_the_interval_is_the_binomial_one_over_images(jsonl, per_image, half_width):
    rows = [{"question_id": n, "image_id": n // per_image, "answer": "yes"} for n in range(1000)]
    records = [{**row, "answer": "yes" if row["question_id"] < 500 else "no"} for row in rows]
    interval = cvb.score(records, cvb.import_manifest(jsonl("a.jsonl", rows))).intervals["accuracy"]
    assert interval == pytest.approx((50 - half_width, 50 + half_width), abs=half_width / 7)


def test_another_unicode_form_is_wrong_as_in_the_official_scorers_but_not_silently(jsonl):
    cvb.import_manifest(jsonl("a.jsonl", [{"question_id": 1, "answer": "caf\u00e9"}]))
    result = cvb.score([{"question_id": 1, "answer": "cafe\u0301"}])
    assert (result.metrics["accuracy"], "Unicode form" in result.notes[0]) == (0, True)
