"""The blind baselines: what each may learn from, and the questions that it is scored on."""

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.baselines import blind as baselines
from benchmark_builder.report.baselines.blind import blind_baselines

FREQUENT, FROM_THE_QUESTION = "Most frequent answer (blind)", "Question only (blind)"


@pytest.fixture
def imported(jsonl, tmp_path):
    """A manifest of (split, task, question, answer) rows."""

    def make(rows, **options):
        keys = ("split", "task", "question", "answer")
        records = [{"question_id": f"q{at}", **dict(zip(keys, row, strict=False))} for at, row in enumerate(rows)]
        return cvb.import_manifest(jsonl(f"m{len(list(tmp_path.glob('m*.jsonl')))}.jsonl", records), **options)

    return make


def outputs(manifest, column="answer", split="test", **options):
    found = blind_baselines(manifest, split, **options)
    return [[record[column] for record in records] for records in found.values()]


def test_answers_are_learnt_only_from_the_training_rows_of_the_questions_own_task(imported):
    train = [*[("train", "x", "What colour?", "red")] * 3, *[("train", "x", "How many?", "2")] * 2]
    test = [("test", "x", "How many?", "0"), ("test", "x", "What colour?", "0")]
    expected = [["red", "red"], ["2", "red"]]
    assert outputs(imported([*test, *train])) == expected

    places = [("test", "x"), ("val", "x"), ("train", "y"), ("test", "y")]
    others = [(split, task, "How many?", "9") for split, task in places] * 9
    changed = imported([*[(*row[:3], "9") for row in test], *train, *others])
    assert outputs(changed, rows=[0, 1]) == expected
    assert outputs(changed, split="val") == [["red"] * 9, ["2"] * 9]
    assert [answers[-1] for answers in outputs(changed)] == ["9", "9"]


def test_questions_are_learnt_only_from_the_training_rows_of_their_own_category(imported):
    train = [("train", "x", text) for text in ("Who is it?", "Who is it?", "Why?")]
    others = [("test", "x", "Why?"), ("val", "x", "Why?"), ("train", "y", "Why?"), ("test", "y", "Who is it?")] * 5
    found = outputs(imported([*train, *others], kind="asking"), "question", rows=[0, 1])
    assert found == [["who is it ?", "why ?"]] * 2


def test_a_task_without_training_rows_matters_only_if_it_is_asked(imported):
    manifest = imported([("train", "x", "Why?", "a"), ("test", "x", "Why?", "b"), ("test", "y", "Why?", "b")])
    assert outputs(manifest) == outputs(manifest, split="val") == []
    assert outputs(manifest, rows=[0]) == [["a"], ["a"]]


def test_the_question_only_baseline_chooses_among_the_commonest_answers(imported, monkeypatch):
    monkeypatch.setattr(baselines, "_MAX_ANSWERS", 2)
    train = [("train", "x", f"{word}?", word) for word in ["red"] * 4 + ["two"] * 3 + ["cat"] * 2]
    manifest = imported([*train, ("test", "x", "two?", "two"), ("test", "x", "cat?", "cat")])
    assert outputs(manifest)[1] == ["two", "red"]
    without_words = imported([*[("train", "x", "?", answer) for answer in "abb"], ("test", "x", "?", "a")])
    assert outputs(without_words) == [["b"], ["b"]]


def test_in_an_episode_a_question_comes_from_its_own_support_and_category(vqg23, monkeypatch):
    episodes = list(vqg23.episodes())[1:3]
    numbers = [episode.number for episode in episodes]
    monkeypatch.setattr(baselines, "_QUESTION_CHOICES", {"all that it saw": lambda texts: "|".join(sorted(texts))})
    [records] = blind_baselines(vqg23, "test", numbers).values()
    assert sorted((one["episode"], one["question_id"], one["question"]) for one in records) == sorted(
        (episode.number, key, "|".join(sorted(episode.support.loc[episode.support["task"] == task, "question"])))
        for episode in episodes
        for key, task in zip(episode.query["question_id"], episode.query["task"], strict=True)
    )


@pytest.mark.parametrize(
    ("asked", "frequent", "consensus"),
    [
        (
            ["Why?", "Why?", "What is the man holding?", "What is the man doing?", "What is the dog doing?"],
            "why ?",
            "what is the man doing ?",
        ),
        (["a b", "c d", "c e", "f d"], "c d", "c d"),
        (["a b c d e f g h", "a x", "x y", "x z"], "a x", "a x"),
        (["a b c", "c b a", "c b d"], "a b c", "c b a"),
    ],
)
def test_the_most_frequent_question_and_the_consensus(imported, asked, frequent, consensus):
    manifest = imported([*[("train", "x", text) for text in asked], ("test", "x", "Who?")], kind="asking")
    assert outputs(manifest, "question") == [[frequent], [consensus]]


@pytest.fixture
def uneven(imported):
    """The most frequent training answer is right on all of x's test questions, on none of y's, and on half of val."""
    train = [("train", task, "Why?", "a") for task in "xy"]
    test = [("test", "x", "Why?", "a"), ("test", "y", "Why?", "b")]
    return imported([*test, ("val", "x", "Why?", "a"), ("val", "x", "Why?", "b"), *train])


@pytest.mark.parametrize(
    ("answered", "protocol", "options", "expected"),
    [
        ("01", {}, {}, 50),
        ("0", {"trained_on": ["x"]}, {}, 100),
        ("01", {"trained_on": ["y"]}, {}, 0),
        ("01", {}, {"tasks": "y"}, 0),
        ("01", {"trained_on": ["y", "x"]}, {"order": "yx"}, 50),
        ("0", {"subset": True}, {}, 100),
        ("3", {"subset": True}, {"split": "val"}, 0),
    ],
)
def test_baselines_are_scored_on_the_runs_own_questions(uneven, jsonl, rows, answered, protocol, options, expected):
    file = jsonl("a.jsonl", [{"question_id": f"q{number}", "answer": "c", **protocol} for number in answered])
    found = rows(file, blind=True, manifest=uneven, **options)["Average accuracy"]
    assert found.to_dict() == {FREQUENT: expected, FROM_THE_QUESTION: expected}


def test_baselines_are_scored_on_the_runs_own_episodes(vqg23, jsonl, rows):
    records = pd.DataFrame(blind_baselines(vqg23, "test", [1])["Consensus question"]).assign(subset=True)
    file = jsonl("a.jsonl", records.to_dict("records"))
    blind = rows(file, blind=True, manifest=vqg23)["CIDEr"]["Consensus question (blind)"]
    assert blind == round(cvb.score(file, vqg23).metrics["cider"], 2)


def test_only_the_first_task_of_the_runs_order_teaches_the_novel_group(grouped, jsonl, rows):
    """Only a baseline that has seen the novel group Q in a task is right on that task."""
    test = [("test", task, group, "novel") for task in "xy" for group in "PQ"]
    train = [("train", task, *row) for task in "xy" for row in [("P", "seen"), ("Q", "novel"), ("Q", "novel")]]
    manifest = grouped([*test, *train])
    for order, expected in (("xy", [100, 0]), ("yx", [0, 100]), ("", [100, 0])):
        protocol = {"answer": "c", "novel_group": "Q", "trained_on": list(order)}
        file = jsonl("a.jsonl", [{"question_id": f"q{number}", **protocol} for number in range(4)])
        found = rows(file, blind=True, manifest=manifest)[["x", "y", "Novel accuracy"]]
        assert found.to_numpy().tolist() == [[*expected, 0]] * 2


def test_each_order_of_a_fold_has_baselines_of_its_own(grouped, jsonl, rows):
    train = [("train", task, *row) for task in "xy" for row in [("P", "seen"), ("Q", "novel"), ("Q", "novel")]]
    grouped([("test", "x", "Q", "novel"), ("test", "y", "Q", "never"), *train])
    records = [{"question_id": f"q{number}", "answer": "c", "novel_group": "Q"} for number in range(2)]
    files = [
        jsonl(f"a-{order}.jsonl", [one | {"trained_on": list(order)} for one in records]) for order in ("xy", "yx")
    ]
    assert rows(files, blind=True)[["xy", "yx"]].to_numpy().tolist() == [[50, 0]] * 2
