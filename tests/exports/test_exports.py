import json
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import benchmark_builder as cvb


def lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def test_llava_questions_and_its_answers_back(function, miniature, jsonl, cli):
    assert cli("export", function.path, "--format", "llava", "--out", "questions.jsonl").exit_code == 0
    questions = lines("questions.jsonl")
    assert all((miniature / question["image"]).is_file() for question in questions)
    assert "Reference OCR token" in questions[-1]["text"]
    truth = dict(function.table("test")[["question_id", "answer"]].to_numpy())
    answers = [
        {"question_id": q["question_id"], "prompt": q["text"], "text": truth[q["question_id"]].title()}
        for q in questions
    ]
    assert cvb.score(jsonl("answers.jsonl", answers), function).metrics["accuracy"] == 100


def test_an_id_of_two_tasks_survives_a_tool_that_drops_the_task(jsonl):
    rows = [{"question_id": 1, "task": task, "image": "a.jpg", "answer": task} for task in ("x", "y")]
    questions = lines(cvb.export(cvb.import_manifest(jsonl("a.jsonl", rows)), "llava", "questions.jsonl"))
    assert (
        cvb.score([{"question_id": q["question_id"], "text": q["category"]} for q in questions]).metrics["accuracy"]
        == 100
    )


def test_the_lmms_eval_task_scores_as_cvb_does_and_its_log_reads_back(function, jsonl):
    folder = cvb.export(function, "lmms-eval", "task")
    assert "benchmark_builder" not in (folder / "cvb_clove_function_sample.py").read_text()
    hooks, docs = runpy.run_path("task/cvb_clove_function_sample.py"), lines("task/cvb_clove_function_sample.jsonl")
    assert hooks["doc_to_visual"](docs[0])[0].size == (96, 96)
    results = [
        hooks["process_results"](doc, [f"The {doc['answers'][0]}." if at % 3 else "no"]) for at, doc in enumerate(docs)
    ]
    log = jsonl("samples.jsonl", [{"doc_id": at, "target": "", **result} for at, result in enumerate(results)])
    expected = hooks["aggregate"]([result["cvb_accuracy"] for result in results])
    assert 60 < cvb.score(log, function).metrics["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["scene", "function"])
def test_the_authors_json_reads_back_as_a_release(name, request):
    manifest = request.getfixturevalue(name)
    release = cvb.import_manifest(cvb.export(manifest, "clove", "exported"))
    columns = ["question_id", "task", "question", "answer", "scene_graph", "scene_graph_mask", "image_path"]
    for split in ("train", "test"):
        assert release.table(split, columns=columns).to_json() == manifest.table(split, columns=columns).to_json()
    assert release.table("test")["predicted_scene_graph"].map(len).max() == 0


def test_duckdb_reads_a_manifest(function):
    file = function.path / "test.parquet"
    query = f"select count(*), max(len(answers)) from '{file}' where list_contains(scene_graph_mask, 1)"
    marked = function.table("test")["scene_graph_mask"].map(any).sum()
    assert duckdb.sql(query).fetchall() == [(marked, 10)]


def test_hugging_face_datasets_loads_a_manifest(function, vqg23, tmp_path, monkeypatch):
    for name, value in {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    code = f"""
from datasets import load_dataset
print(load_dataset({str(function.path)!r}).num_rows, len(load_dataset({str(vqg23.path)!r}, "episodes")["train"]))
"""
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert output.strip() == f"{{'train': 2400, 'val': 240, 'test': 600}} {252 * 75}"
