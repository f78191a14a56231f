from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb

ROWS = [
    {"question_id": "01", "task": "Colour", "split": "Validation", "answers": ["red", "blue", "red", "red"]},
    {"question_id": "1", "task": "colour", "split": "test", "answers": ["None"]},
]


def test_every_container_gives_the_same_manifest(jsonl):
    pd.DataFrame(ROWS).to_parquet("a.parquet")
    pd.DataFrame(ROWS).to_csv("b.csv")
    pd.read_parquet("a.parquet").to_csv("c.tsv", sep="\t")  # NumPy's way to print a list
    manifests = [cvb.import_manifest(path) for path in ("a.parquet", "b.csv", "c.tsv", jsonl("d.jsonl", ROWS))]
    assert len({manifest.fingerprint for manifest in manifests}) == 1
    assert manifests[0].tasks == {"Colour": "c"}
    assert manifests[0].table("val")[["question_id", "answer"]].to_numpy().tolist() == [["01", "red"]]
    assert not any(check.problem for check in cvb.verify(manifests[0]))


def test_an_id_and_an_answer_suffice(jsonl):
    [row] = cvb.import_manifest(jsonl("a.jsonl", [{"question_id": 7, "answer": 2}])).table("test").itertuples()
    assert (row.question_id, row.task, row.answers.tolist()) == ("7", "all", ["2"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question_id": 1, "answer": "a"}, {"question_id": "1", "answer": "b"}], "line 2: .*same question_id twice"),
        ([{"question_id": 1, "answers": []}], "line 1: there is no answer"),
        ([{"question_id": 1, "answer": "['a', b]"}], "not a list of texts"),
        ([{"question_id": 1, "answer": "a", "split": "holdout"}], "split must be train, val or test"),
        ([{"question_id": 1, "answer": "a", "task": "x"}, {"question_id": 2, "answer": "a"}], "line 2: task is empty"),
    ],
)
def test_mistakes(jsonl, rows, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.import_manifest(jsonl("a.jsonl", rows))
    assert not Path("manifests").exists()


def test_the_card_keeps_a_users_text_as_text(jsonl):
    manifest = cvb.import_manifest(jsonl("a.jsonl", [{"question_id": 1, "answer": "a", "task": "<b>|x"}]))
    assert r"| \<b\>\|x |" in (manifest.path / "README.md").read_text()


def test_a_rewrite_keeps_the_users_own_files(jsonl):
    cvb.import_manifest(jsonl("a.jsonl", ROWS), "out")
    Path("out/notes.txt").write_text("mine")
    assert len(cvb.import_manifest(jsonl("a.jsonl", ROWS[1:]), "out").table("val")) == 0
    assert Path("out/notes.txt").read_text() == "mine"


def test_other_folders_and_other_manifests_are_not_overwritten(jsonl):
    with pytest.raises(cvb.CvbError, match="is not a manifest"):
        cvb.import_manifest(jsonl("a.jsonl", ROWS), ".")
    cvb.import_manifest("a.jsonl", "out")
    with pytest.raises(cvb.CvbError, match="holds another manifest"):
        cvb.build("clove-function", sample=True, out="out")
