import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb

ROWS = [
    {"qid": 1, "task": "hue", "question": "Which?", "answer": "red", "level": "easy"},
    {"qid": 2, "task": "size", "question": "How big?", "answer": "small", "level": "hard"},
]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_a_build_replaces_only_the_same_manifest(cli):
    command = ["build", "clove-function", "--sample", "--tasks", "s", "--out", "out"]
    assert cli(*command).exit_code == cli(*command).exit_code == 0
    before = contents("out")
    result = cli(*command, "--seed", 1)
    assert (result.exit_code, "--overwrite" in result.stderr, contents("out")) == (1, True, before)
    assert cli(*command, "--seed", 1, "--overwrite").exit_code == 0
    assert cvb.load("out").metadata["recipe"]["seed"] == 1


@pytest.mark.parametrize(
    ("rows", "kind", "difference"),
    [
        ([ROWS[0] | {"answer": "blue"}, ROWS[1]], "answering", "The new one has the fingerprint"),
        ([ROWS[0] | {"level": "hard"}, ROWS[1]], "answering", "the column level"),
        (ROWS[::-1], "answering", "order or letters of its tasks"),
        (ROWS, "asking", "its kind"),
    ],
)
def test_an_import_replaces_only_the_same_manifest(jsonl, rows, kind, difference):
    cvb.import_manifest(jsonl("a.jsonl", ROWS), "out")
    before = contents("out")
    with pytest.raises(cvb.CvbError, match=f"{difference}.*--overwrite"):
        cvb.import_manifest(jsonl("a.jsonl", rows), "out", kind=kind)
    assert contents("out") == before


def test_a_repair_and_an_added_column_need_no_flag(jsonl):
    cvb.import_manifest(jsonl("a.jsonl", ROWS), "out")
    assert "note" in cvb.import_manifest(jsonl("a.jsonl", [row | {"note": "x"} for row in ROWS]), "out").columns()
    Path("out/test.parquet").write_bytes(b"")
    assert len(cvb.import_manifest("a.jsonl", "out").table("test")) == 2


def test_an_import_never_replaces_its_input_or_part_of_a_manifest(jsonl):
    cvb.import_manifest(jsonl("a.jsonl", ROWS), "out")
    with pytest.raises(cvb.CvbError, match="input of this command"):
        cvb.import_manifest("out/test.parquet", "out", overwrite=True)
    with pytest.raises(cvb.CvbError, match="manifest's own"):
        cvb.import_manifest("a.jsonl", "out/features", overwrite=True)


def test_miniature_images_never_stay_for_real_questions(function, jsonl):
    shutil.copytree(function.path, "out")
    Path("out/photos/gqa").mkdir(parents=True)
    with pytest.raises(cvb.CvbError, match="would stand in"):
        cvb.import_manifest(jsonl("a.jsonl", ROWS), "out", overwrite=True)
