"""The blind baselines' rows, ties and formulas. Each split and task has its own texts, so any leak shows."""

import random
from fractions import Fraction
from math import sqrt

import numpy as np
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.baselines import blind as baselines
from benchmark_builder.report.baselines.blind import blind_baselines
from benchmark_builder.report.systems.groups import blind_entries, complete
from benchmark_builder.report.systems.runs import read_runs
from benchmark_builder.scoring.reading.options import Options
from tests.hand_made import hand_made

FREQUENT = "Most frequent answer"
QUESTION_ONLY = "Question only"
TYPICAL = "Most frequent question"
CONSENSUS = "Consensus question"


def row(split, task, answer="yes", question="Why?", **columns):
    return {"split": split, "task": task, "answer": answer, "question": question, **columns}


def outputs(records, column="answer"):
    return [record[column] for record in records]


@pytest.fixture(scope="module", params=["answering", "asking"])
def apart(request, tmp_path_factory):
    """A text names its split and task. The tasks alternate, and each has fewer rows in train than in val or test."""
    rows = [
        row(split, task, f"{split} {task}", f"{split} {task}", question_id=f"{split}-{task}{number}")
        for split, size in (("train", 1), ("val", 2), ("test", 3))
        for number in range(size)
        for task in "yx"
    ]
    return hand_made(tmp_path_factory.mktemp("apart"), rows, request.param)


@pytest.mark.parametrize(
    ("split", "positions", "asked"),
    [
        ("test", None, "y0 x0 y1 x1 y2 x2"),
        ("val", None, "y0 x0 y1 x1"),
        ("train", None, "y0 x0"),
        ("test", [5, 2, 3], "y1 x1 x2"),
        ("val", [3], "x1"),
        ("test", [], ""),
    ],
)
def test_each_question_gets_the_training_text_of_its_own_task(apart, split, positions, asked):
    column, names = ("answer", [FREQUENT, QUESTION_ONLY])
    if apart.kind == "asking":
        column, names = ("question", [TYPICAL, CONSENSUS])
    records = [{"question_id": f"{split}-{key}", "task": key[0], column: f"train {key[0]}"} for key in asked.split()]
    expected = dict.fromkeys(names, records) if records else {}
    assert blind_baselines(apart, split, rows=positions) == expected


def test_the_most_frequent_answer_counts_every_row_once_and_a_tie_goes_by_the_alphabet():
    tied = [row("train", "x", answer, "?") for answer in "ccbbdda"]
    repeated = [row("train", "y", "often", "?", image_id="same", answers=["often", "rare", "rare"])] * 3
    varied = [row("train", "y", "rare", question) for question in ("!", "??")]
    predictions = blind_baselines(
        hand_made("m", [*tied, *varied, *repeated, row("test", "x"), row("test", "y")]), "test"
    )
    assert outputs(predictions[FREQUENT]) == outputs(predictions[QUESTION_ONLY]) == ["b", "often"]


def test_the_classifier_gets_every_row_of_the_tasks_200_commonest_answers(monkeypatch):
    """Of the rare answers, which tie, the last by the alphabet is left out."""
    rare = [f"rare{number:03}" for number in range(200)]
    answers = [*reversed(rare), "usual", "usual"]
    train = [row("train", "x", answer, f"Is it {answer}?") for answer in answers]
    others = [row(split, task, rare[-1], "Who?") for split, task in [("train", "y"), ("val", "x"), ("test", "x")] * 2]
    calls = []

    def classify(questions, labels, asked):
        calls.append((list(questions), list(asked)))
        return np.array([labels[0], labels[-1]])

    monkeypatch.setattr(baselines, "classify", classify)
    predictions = blind_baselines(hand_made("m", train + others), "test")
    assert calls == [([f"Is it {answer}?" for answer in answers[1:]], ["Who?", "Who?"])]
    assert outputs(predictions[QUESTION_ONLY]) == ["rare198", "usual"]


def test_the_question_only_baseline_keeps_each_answer_with_its_question():
    """The tasks alternate and disagree. A word of two letters is enough, though another question has none."""
    meanings = [("y", "up", "high"), ("x", "up", "low"), ("y", "on", "low"), ("x", "on", "high")]
    train = [row("train", task, answer, word) for task, word, answer in meanings * 3]
    test = [row("test", task, "never", word) for task, word, _ in meanings]
    predictions = blind_baselines(hand_made("m", [*train, row("train", "x", "low", "?"), *test]), "test")
    assert outputs(predictions[QUESTION_ONLY]) == ["high", "low", "low", "high"]


@pytest.fixture(scope="module")
def in_groups(tmp_path_factory):
    """A task's commonest answer is that of group Q, and else that of P. The manifest's first task is y."""
    train = [row("train", task, group.lower(), "?", group=group) for task in "yxz" for group in "QQQPPR"]
    test = [row("test", task, answer, group=group) for task in "yxz" for answer, group in ("qP", "qQ")]
    return hand_made(tmp_path_factory.mktemp("groups"), train + test)


@pytest.mark.parametrize(
    ("novel_group", "first_task", "expected"),
    [(None, None, "qqq"), (None, "z", "qqq"), ("Q", None, "qpp"), ("Q", "z", "ppq"), ("P", "z", "qqq")],
)
def test_a_novel_group_is_left_out_of_all_tasks_but_the_first(in_groups, novel_group, first_task, expected):
    predictions = blind_baselines(in_groups, "test", novel_group=novel_group, first_task=first_task)
    for name in (FREQUENT, QUESTION_ONLY):
        assert outputs(predictions[name]) == [answer for answer in expected for _ in "PQ"]


def test_each_fold_of_a_table_has_baselines_without_its_own_group(in_groups, jsonl, rows):
    files = []
    for group in "PQ":
        protocol = {"answer": "no", "novel_group": group, "trained_on": ["z", "y", "x"]}
        records = in_groups.table("test")[["question_id"]].to_dict("records")
        files.append(jsonl(f"a-{group}.jsonl", [record | protocol for record in records]))
    table = rows(files, blind=True, manifest=in_groups, per="task")
    for name in (FREQUENT, QUESTION_ONLY):
        assert table.loc[f"P novel: {name} (blind)", ["z", "y", "x"]].tolist() == [100, 100, 100]
        assert table.loc[f"Q novel: {name} (blind)", ["z", "y", "x"]].tolist() == [100, 0, 0]


@pytest.fixture(scope="module")
def in_episodes(tmp_path_factory):
    """Both categories use the same ids. One episode's support is the other's query, and the other queries agree."""
    rows = [row("train", task, question="trained on") for task in "xxyy"]
    tables = {"episodes": [], "val_episodes": []}
    for split, table in (("test", "episodes"), ("val", "val_episodes")):
        for task in "xy":
            for name, text in zip("abcd", ["first", "second", "asked", "asked"], strict=True):
                rows.append(row(split, task, question=f"{split} {task} {text}", question_id=f"{split}-{name}"))
            for episode, (support, *queries) in enumerate(["abcd", "bacd"]):
                tables[table].append((episode, "support", task, f"{split}-{support}"))
                tables[table] += [(episode, "query", task, f"{split}-{name}") for name in queries]
    return hand_made(tmp_path_factory.mktemp("episodes"), rows, "asking", **tables)


@pytest.mark.parametrize(("split", "episodes"), [("test", None), ("val", None), ("test", [0]), ("val", {1})])
def test_a_query_gets_the_support_question_of_its_split_episode_and_category(in_episodes, split, episodes):
    expected = [
        {"episode": episode, "task": task, "question_id": f"{split}-{name}", "question": f"{split} {task} {text}"}
        for task in "xy"
        for episode, text, queries in [(0, "first", "bcd"), (1, "second", "acd")]
        for name in queries
        if episodes is None or episode in episodes
    ]
    assert blind_baselines(in_episodes, split, episodes) == {TYPICAL: expected, CONSENSUS: expected}


def most_frequent(questions):
    def rank(question):
        words = question.split()
        users = sum(word in other.split() for word in words for other in questions)
        return -questions.count(question), -Fraction(users, len(words)), words

    return min(questions, key=rank)


def ngrams(question, length):
    words = question.split()
    return set(zip(*(words[start:] for start in range(length)), strict=False))


def consensus(questions):
    def rank(question):
        others = list(questions)
        others.remove(question)
        pairs = [(ngrams(question, length), ngrams(other, length)) for other in others for length in (1, 2, 3, 4)]
        cosines = [len(own & other) / sqrt(len(own) * len(other)) for own, other in pairs if own and other]
        return -round(sum(cosines), 8), question.split()

    return min(questions, key=rank)


def test_the_two_choices_of_a_question_equal_their_definitions_written_out():
    """So few words give many ties, repeated words and long shared phrases."""
    rng = random.Random(0)
    categories = {
        "needs 4-grams": ["a b b a b b b", "b b b b b", "b b b b a a b"],
        "needs no 5-grams": ["a a b b a a a", "a b b a a b a", "b b a a b b"],
    }
    for number in range(150):
        words = "abcde"[: rng.randint(2, 5)]
        lengths = rng.choices(range(1, rng.choice([3, 6, 10])), k=rng.randint(2, 7))
        categories[f"category{number}"] = [" ".join(rng.choices(words, k=length)) for length in lengths]
    train = [row("train", task, question=text.capitalize()) for task, texts in categories.items() for text in texts]
    manifest = hand_made("m", train + [row("test", task) for task in categories], "asking")
    predictions = blind_baselines(manifest, "test")
    assert outputs(predictions[TYPICAL], "question") == list(map(most_frequent, categories.values()))
    assert outputs(predictions[CONSENSUS], "question") == list(map(consensus, categories.values()))


@pytest.fixture(scope="module")
def sevenths(tmp_path_factory):
    """The baselines are right on three of the seven test questions, on none of val, and on all of train."""
    test = [row("test", "x", answer) for answer in ["answer: red"] * 3 + ["blue"] * 4]
    return hand_made(tmp_path_factory.mktemp("sevenths"), [*test, row("val", "x"), row("train", "x", "answer: red")])


def test_a_manifests_page_scores_the_baselines_on_the_test_split(sevenths):
    assert "42.86" in cvb.write_report(sevenths.path, "a.html").read_text()


def test_the_options_for_reading_a_runs_file_do_not_reach_the_baselines(sevenths, jsonl, rows):
    file = jsonl("a.jsonl", [{"key": f"q{number}", "reply": "green"} for number in range(7)])
    table = rows(file, blind=True, manifest=sevenths, columns={"question_id": "key", "answer": "reply"}, clean=True)
    assert table["Average accuracy"].tolist() == [42.86, 42.86]


@pytest.mark.parametrize(("accuracy", "expected"), [("exact", 0), ("textvqa", 100)])
def test_the_baselines_are_scored_by_the_runs_accuracy(jsonl, rows, accuracy, expected):
    manifest = hand_made("m", [row("test", "x", "2"), row("train", "x", "two")])
    file = jsonl("a.jsonl", [{"question_id": "q0", "answer": "red"}])
    table = rows(file, blind=True, manifest=manifest, accuracy=accuracy)
    assert table["Average accuracy"].tolist() == [expected, expected]


def test_a_pattern_for_the_runs_files_does_not_reach_the_baselines(apart):
    options = Options(pattern="{stage}.jsonl", first_stage=0, order="xy")
    assert blind_entries(apart, options) == blind_entries(apart, Options())


@pytest.mark.parametrize(("protocol", "orders"), [({}, 1), ({"novel_group": "Q"}, 2)])
def test_seeds_share_one_set_of_baselines_and_so_do_orders_outside_a_fold(in_groups, jsonl, protocol, orders):
    records = in_groups.table("test")[["question_id"]].assign(answer="no", **protocol).to_dict("records")
    files = [
        jsonl(f"{number}.jsonl", [record | {"trained_on": list(order)} for record in records])
        for number, order in enumerate(["xyz", "xyz", "zyx"])
    ]
    group = complete(read_runs(files, in_groups, [], None, Options()), Options(), False, None)
    assert sum(entry.role == "blind" for entry in group.entries) == 2 * orders
