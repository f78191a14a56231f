"""Outputs that cannot be scored as they stand: none at all, a chat model's markup, and text without spaces."""

import json

import pandas as pd
import pytest

import benchmark_builder as cvb


@pytest.fixture
def trees(jsonl):
    return cvb.import_manifest(
        jsonl("trees.jsonl", [{"qid": n, "task": "xy"[n // 2], "answer": "oak"} for n in range(4)])
    )


def answers(*texts, **labels):
    return [{"qid": n, "answer": text, **labels} for n, text in enumerate(texts)]


def asking(jsonl, *references):
    rows = [{"qid": n, "question": text} for n, text in enumerate(references)]
    return cvb.import_manifest(jsonl("asking.jsonl", rows), kind="asking")


def questions(*texts):
    return [{"qid": n, "question": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize("absent", [None, float("nan"), [None], [], "Failed to obtain answer via API. Error 429"])
@pytest.mark.parametrize("subset", [False, True])
def test_a_null_answer_or_a_failed_call_is_missing(trees, jsonl, absent, subset):
    file = jsonl("a.jsonl", answers("oak", "oak", "", absent))
    with pytest.raises(cvb.CvbError, match=r"1 prediction missing .*: 3\. .*--allow-missing.*a.jsonl, line 4"):
        cvb.score(file, subset=subset)
    result = cvb.score(file, subset=subset, allow_missing=True)
    assert (result.metrics["accuracy"], result.notes) == (
        50,
        ["1 missing prediction, scored as wrong.", "1 empty answer."],
    )


def test_a_second_try_stands_for_a_failed_call(trees):
    assert cvb.score(answers(None, "oak", "oak", "elm") + answers("oak")).metrics["accuracy"] == 75


def test_a_task_whose_calls_all_failed_is_no_untested_cell(trees):
    stages = answers(None, None, trained_on="x") + answers(*["oak"] * 4, trained_on="xy")
    with pytest.raises(cvb.CvbError, match=r"2 predictions missing .* in x after x"):
        cvb.score(stages)
    assert cvb.score(answers(*[None] * 4), allow_missing=True).metrics["accuracy"] == 0


def test_a_null_question_is_missing(jsonl):
    asking(jsonl, "who is it", "why is it")
    with pytest.raises(cvb.CvbError, match="1 prediction missing: 1"):
        cvb.score(questions("who is it", None), subset=True)
    assert cvb.score(questions("who is it", None), allow_missing=True).metrics["rouge_l"] == pytest.approx(50)


@pytest.mark.parametrize(
    "reply", ["<answer>oak</answer>", "oak</s>", "Acorns.\n</think>\n\noak", "<pad> oak", r"\boxed{\text{oak}}"]
)
def test_markup_waits_for_a_choice(trees, jsonl, cli, reply):
    file = jsonl("a.jsonl", answers("oak", reply, "elm", "elm"))
    refused = cli("score", file)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert all(part in refused.stderr for part in ("a.jsonl, line 2", "--clean", "--no-clean"))
    for flag, accuracy in (("--clean", 50), ("--no-clean", 25)):
        assert json.loads(cli("score", file, flag, "--json").stdout)["metrics"]["accuracy"] == accuracy


def test_plain_sentences_and_a_reference_that_is_a_tag_need_no_choice(jsonl):
    cvb.import_manifest(jsonl("m.jsonl", answers("</s>", "oak", "oak")))
    result = cvb.score(answers("</s>", "The answer is oak.", "It is an oak, as 2 < 3."))
    assert result.metrics["accuracy"] == pytest.approx(100 / 3)


def test_text_without_spaces_waits_for_a_choice_of_tokens(jsonl):
    references, written = ["树上有几只鸟。", "这辆车是什么颜色"], ["树上有几只猫。", "这辆车是什么颜色"]
    asking(jsonl, *references)
    for call in (lambda: cvb.score(questions(*written)), lambda: cvb.cider(written, references)):
        with pytest.raises(cvb.CvbError, match=r"not split into words.*--tokens characters"):
            call()
    result = cvb.score(questions(*written), tokens="characters", details="details.csv")
    assert result.metrics["rouge_l"] == pytest.approx((100 * 6 / 7 + 100) / 2)
    assert "|tokens:characters|" in result.signature
    assert pd.read_csv("details.csv")["normalised_question"][0] == "树 上 有 几 只 猫 。"
    assert cvb.score("details.csv", tokens="characters") == result
    assert cvb.score(questions(*written), tokens="paper").metrics["rouge_l"] == pytest.approx(50)


def test_unspaced_predictions_are_refused_beside_split_references_but_a_quoted_sign_is_not():
    with pytest.raises(cvb.CvbError, match="not split into words"):
        cvb.cider(["这是什么", "谁 在 那里"], ["这 是 什么", "谁 在 那里"])
    english = ["what does the sign 北京欢迎你们 say ?", "who is over there ?"]
    assert cvb.cider(english, english) == pytest.approx(1000)
