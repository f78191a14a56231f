"""Predictions as other tools and people's own scripts write them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import benchmark_builder as cvb
from benchmark_builder.cli import main
from benchmark_builder.tables.layouts import PREDICTION_LAYOUTS, REFERENCE_LAYOUTS

# The id, image, task, question, reference and output. One output of four is right.
ROWS = [
    (11, "12", "pets", "Who barks?", "dog", "Dog"),
    (12, "12", "pets", "Who purrs?", "cat", "cow"),
    (13, "11", "fruit", "Which is sour?", "lime", "fig"),
    (14, "13", "fruit", "Which is long?", "banana", "plum"),
]


@pytest.fixture
def mine(jsonl):
    names = ["question_id", "image_id", "task", "question", "answer"]
    return cvb.import_manifest(jsonl("mine.jsonl", [dict(zip(names, row, strict=False)) for row in ROWS]))


def records(shape):
    return [shape(i=i, image=image, q=q, truth=truth, out=out) for i, image, _, q, truth, out in ROWS]


@pytest.mark.parametrize(
    "shape",
    [
        lambda i, truth, out, **_: {"question_id": i, "answer": truth, "Predicted Answer": out},
        lambda i, q, out, **_: {"qid": f"{i}.0", "question": q, "response": out},
        lambda i, out, **_: {"question_id": i, "answer": [out], "raw": f"I say {out}"},
        lambda i, q, truth, out, **_: {"index": i, "question": q, "answer": str([truth] * 2), "prediction": out},
        lambda i, out, **_: {"index": 0, "question_id": i, "prediction": out},
        lambda i, out, **_: {"doc_id": 0, "filtered_resps": ["?"], "submission": {"questionId": i, "answer": out}},
        lambda i, truth, out, **_: {"doc_id": 0, "doc": {"id": i, "answer": truth}, "filtered_resps": [out]},
        lambda i, q, out, **_: {"question_id": i, "prompt": f"{q}\nBe brief.", "text": out},
        lambda image, q, out, **_: {"question_id": image, "prompt": f"{q.lower()}\nBe brief.", "text": out},
    ],
)
def test_each_layout_gives_the_same_score_and_no_warning(mine, shape):
    Path("out.json").write_text(json.dumps({"args": {}, "logs": records(shape)}, indent=1))
    pd.DataFrame(records(shape)).to_parquet("out.parquet")
    for given in ("out.json", "out.parquet", pd.DataFrame(records(shape))):
        result = cvb.score(given, mine)
        assert (result.metrics["accuracy"], result.notes) == (25, [])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (lambda i, truth, out, **_: {"qid": i, "answer": truth, "mine": out}, "may be mine.*--column answer=NAME"),
        (lambda i, truth, out, **_: {"qid": i, "answer": truth.upper(), "output": out}, "may be output"),
        (lambda i, truth, out, **_: {"qid": i, "answer": [truth], "candidate": out}, "may be candidate"),
        (lambda i, out, **_: {"qid": i, "answer": out, "pred": "7"}, "has both answer and pred"),
        (lambda i, out, **_: {"qid": i, "output": out, "response": out}, "has output and response"),
        (lambda i, out, **_: {"index": i, "answer": out}, "--column question_id=NAME"),
        (lambda out, **_: {"doc_id": 11, "filtered_resps": [out]}, "only doc_id, which is a position"),
        (lambda image, out, **_: {"image_id": image, "answer": out}, "the image 12 has several questions"),
        (lambda i, out, **_: {"qid": i, "answer": [out, "or"]}, "ambiguous"),
    ],
)
def test_what_cannot_be_told_is_refused(mine, shape, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.score(records(shape), mine)


def test_standard_input_and_an_indexed_data_frame(mine):
    frame = pd.DataFrame(records(lambda i, out, **_: {"question_id": i, "answer": out}))
    assert cvb.score(frame.set_index("question_id")).metrics["accuracy"] == 25
    for text in (frame.to_csv(sep=";"), frame.to_json(orient="records", lines=True).encode("utf-16")):
        printed = CliRunner().invoke(main, ["score", "-", "--json"], input=text).stdout
        assert json.loads(printed)["metrics"]["accuracy"] == 25


def test_the_options_work_alike_in_score_compare_and_report(mine, jsonl, cli):
    rows = records(lambda i, truth, out, **_: {"key": i, "answer": truth, "said": f"<answer>{out}</answer>"})
    jsonl("a.jsonl", [*rows[:3], rows[0] | {"key": 99}])
    flags = "--column question_id=key --column Answer=Said --clean --ignore-unknown --tasks pets".split()  # noqa: SIM905
    result = json.loads(cli("score", "a.jsonl", *flags, "--json").stdout)
    assert result["metrics"] == {"accuracy": 50, "average_accuracy": 50}
    assert "1 prediction ignored" in result["notes"][0]
    for part in ("tasks:pets", "unknown:ignored", "columns:Answer=Said,question_id=key", "outputs:cleaned"):
        assert f"|{part}|" in result["signature"]
    printed = cli("compare", "a.jsonl", "a.jsonl", *flags[:-2], "--subset", "--json").stdout
    assert json.loads(printed)["a"]["metrics"]["accuracy"] == pytest.approx(100 / 3)
    assert "1 prediction ignored" in cli("report", "a.jsonl", *flags, "--out", "t.md").stderr
    assert "| a | 50.00 |" in Path("t.md").read_text()


@pytest.fixture
def restarting(jsonl):
    """Ids restart in each task. After the second, `x` has lost one answer of three and `y` none."""
    rows = [{"qid": i, "task": task, "answer": task} for task, size in (("x", 3), ("y", 2)) for i in range(size)]
    cvb.import_manifest(jsonl("two.jsonl", rows))

    def write(path):
        for task, stage, answers in (("x", 0, "xxx"), ("x", 1, "xxy"), ("y", 1, "yy")):
            name = Path(path.format(task=task, name="xy"[stage], one=stage + 1, zero=stage, all="xy"[: stage + 1]))
            name.parent.mkdir(parents=True, exist_ok=True)
            name.write_text(json.dumps(dict(enumerate(answers))))

    return write


@pytest.mark.parametrize("stage", ["name", "one", "zero", "all"])
def test_a_file_per_task_and_stage(restarting, cli, stage):
    restarting(f"out [1]/a/s{{{stage}}}/{{task}}_{{task}}.json")
    pattern = "s{stage}/{task}_{task}.json"
    for given in ({"pattern": f"out [1]/*/{pattern}"}, {"predictions": "out [1]/a", "pattern": pattern}):
        assert cvb.score(order="xy", **given).matrix == [[100, None], [pytest.approx(200 / 3), 100]]
    cli("report", "out [1]/a", "--pattern", pattern, "--order", "xy", "--out", "t.md")
    assert "| a | 66.67 | 100.00 | 83.33 |" in Path("t.md").read_text()


def test_a_pattern_needs_an_order_and_keeps_each_id_in_its_task(restarting):
    restarting("{name}/{task}.json")
    with pytest.raises(cvb.CvbError, match="needs --order"):
        cvb.score(pattern="{stage}/{task}.json")
    Path("y/y.json").write_text(json.dumps(dict(enumerate("yyy"))))
    with pytest.raises(cvb.CvbError, match="1 unknown id"):
        cvb.score(pattern="{stage}/{task}.json", order="xy")


@pytest.mark.parametrize("names", [["r10/s3.jsonl", "r9/s3.jsonl"], ["after_fruit.jsonl", "after_pets.jsonl"]])
def test_stages_in_a_shells_order_are_refused(mine, jsonl, names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        jsonl(name, records(lambda i, out, **_: {"qid": i, "answer": out}))
    with pytest.raises(cvb.CvbError, match="out of order"):
        cvb.score(names, order="pets,fruit")
    assert cvb.score(names[::-1], order="pets,fruit").metrics["average_accuracy"] == 25


@pytest.fixture
def ten_tasks(jsonl):
    return cvb.import_manifest(jsonl("ten.jsonl", [{"qid": t, "task": t, "answer": "yes"} for t in "abcdefghij"]))


@pytest.mark.parametrize("name", ["stage{number}.jsonl", "{number}-after-{task}.jsonl"])
def test_ten_stages_must_come_in_the_order_of_their_numbers(ten_tasks, jsonl, name):
    order = "abcdefghij"
    files = [
        jsonl(name.format(number=number, task=task * 2), [{"qid": one, "answer": "yes"} for one in order[:number]])
        for number, task in enumerate(order, 1)
    ]
    with pytest.raises(cvb.CvbError, match="out of order"):
        cvb.score(sorted(files), order=order)
    assert cvb.score(files, order=order).metrics["forgetting"] == 0


def write_stages(jsonl, right, trained_on=None):
    """A file for each stage from 0, with answers for the tasks a, b and c. `right` has each stage's right ones."""
    for stage, tasks in enumerate(right):
        label = {} if trained_on is None else {"trained_on": trained_on[stage]}
        jsonl(f"s{stage}.jsonl", [{"qid": one, "answer": "yes" if one in tasks else "no", **label} for one in "abc"])


@pytest.mark.parametrize("trained_on", [None, ["", "a", "ab"]])
def test_a_stage_0_that_may_be_the_untrained_model_is_not_taken_for_the_first_task(ten_tasks, jsonl, trained_on):
    write_stages(jsonl, ["", "a", "b"], trained_on)
    with pytest.raises(cvb.CvbError, match=r"--first-stage 0.*stage 3 is missing"):
        cvb.score(pattern="s{stage}.jsonl", order="abc")
    assert cvb.score(pattern="s{stage}.jsonl", order="ab").metrics["forgetting"] == 100
    result = cvb.score(pattern="s{stage}.jsonl", order="abc", first_stage=1)
    assert (result.untrained, result.matrix) == ([0, 0, 0], [[100, 0, 0], [0, 100, 0], [None] * 3])


def test_stages_count_from_0_if_the_flag_or_the_files_say_so(ten_tasks, jsonl, cli):
    write_stages(jsonl, ["a", "ab", "bc"])
    printed = cli("score", "--pattern", "s{stage}.jsonl", "--order", "abc", "--first-stage", 0, "--json").stdout
    assert json.loads(printed)["metrics"]["forgetting"] == 50
    write_stages(jsonl, ["a", "ab", "bc"], ["a", "ab", "abc"])
    assert cvb.score(pattern="s{stage}.jsonl", order="abc").metrics["forgetting"] == 50


def test_a_pattern_cannot_overrule_trained_on(ten_tasks, jsonl):
    write_stages(jsonl, ["", "b", "ab"], ["", "b", "ba"])
    with pytest.raises(cvb.CvbError, match=r"s1.jsonl, line 1: trained_on is b, but by --order .* trained on a"):
        cvb.score(pattern="s{stage}.jsonl", order="ab")


def test_answers_by_id_under_one_key_among_others(mine):
    outputs = {row[0]: row[-1] for row in ROWS}
    Path("out.json").write_text(json.dumps({"acc": 25.0, "marks": dict.fromkeys(outputs, 0), "outputs": outputs}))
    with pytest.raises(cvb.CvbError, match=r"under marks, outputs.*--column answer=NAME"):
        cvb.score("out.json")
    assert cvb.score("out.json", columns={"answer": "outputs"}).metrics["accuracy"] == 25


def test_a_file_without_ids_scores_only_against_its_own_import(jsonl):
    rows = [{"pred": "elm", "truth": "elm"}, {"pred": "fir", "truth": "oak"}]
    manifest = cvb.import_manifest(jsonl("both.jsonl", rows), columns={"answer": "truth"})
    assert cvb.score("both.jsonl", columns={"answer": "pred"}).metrics["accuracy"] == 50
    with pytest.raises(cvb.CvbError, match="there is no question_id"):
        cvb.score(jsonl("reversed.jsonl", rows[::-1]), manifest, columns={"answer": "pred"})


def test_a_first_task_without_test_questions_is_left_out_of_the_averages(jsonl):
    splits = {"a": "train", "b": "test", "c": "test"}
    cvb.import_manifest(jsonl("m.jsonl", [{"qid": t, "task": t, "split": s, "answer": t} for t, s in splits.items()]))
    answers = [("ab", "b", "b"), ("abc", "b", "no"), ("abc", "c", "c")]
    result = cvb.score([dict(zip(["trained_on", "qid", "answer"], one, strict=True)) for one in answers])
    assert (result.metrics["average_accuracy"], result.metrics["forgetting"]) == (50, 100)
    assert "no test questions: a." in result.notes[0]


def test_the_docs_list_every_layout():
    docs = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in ("scoring.md", "manifests.md"))
    for layout in [*PREDICTION_LAYOUTS, *REFERENCE_LAYOUTS]:
        assert [name for name in layout.columns.values() if f"`{name}`" not in docs] == []
        assert layout.tool in docs


def test_a_stage_that_may_be_a_number_or_a_task_is_never_guessed(jsonl):
    rows = [{"question_id": task, "task": task, "question": "Is it?", "answer": "yes"} for task in "123"]
    manifest = cvb.import_manifest(jsonl("numbered.jsonl", rows))
    for stage, known in enumerate("312", 1):
        answers = [{"question_id": task, "answer": "yes" if task == known else "no"} for task in "123"]
        jsonl(f"stage{stage}.jsonl", answers)
    options = {"manifest": manifest, "pattern": "stage{stage}.jsonl"}
    with pytest.raises(cvb.CvbError, match="a stage's number or a task's name"):
        cvb.score(order=["3", "1", "2"], **options)
    assert cvb.score(order=["3", "1", "2"], first_stage=1, **options).metrics["forgetting"] == 100
    assert cvb.score(order=["1", "2", "3"], **options).order == ["1", "2", "3"]
