"""What earlier versions stored must still open, and give the same results.

Each folder here was written once, from the miniature sources. Never write one again: for a new format, add a folder.
"""

import json
import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb
import reference_models

NAMES = {"continual": "clove-function-sample", "few-shot": "visual7w-sample"}


@pytest.fixture(autouse=True, params=["v1"])
def _in_a_copy(request, tmp_path, monkeypatch, _own_folders):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "frozen"))
    Path("manifests").symlink_to("site")


def lines(path, *keys):
    return [[record[key] for key in keys] for record in map(json.loads, Path(path).read_text().splitlines())]


@pytest.mark.parametrize("name", NAMES.values())
def test_a_published_manifest_downloads_and_verifies(server, name):
    shutil.copytree("site", server.root, dirs_exist_ok=True)
    manifest = cvb.download(name, url=server.url)
    assert [check.claim for check in cvb.verify(manifest) if check.problem] == []
    assert manifest.fingerprint == json.loads(Path("site/index.json").read_text())["manifests"][name]["fingerprint"]


@pytest.mark.parametrize("run", NAMES)
def test_predictions_score_as_they_did(run):
    stored = json.loads(Path(run, "scores.json").read_text())
    assert cvb.score(run, f"site/{NAMES[run]}").metrics == pytest.approx(stored["metrics"], abs=1e-9)
    assert f"{next(iter(stored['metrics'].values())):.2f}" in cvb.write_report(run, "table.md").read_text()


@pytest.mark.parametrize(("run", "key", "stored"), [("continual", "answer", "stage-2"), ("few-shot", "question", "")])
def test_a_checkpoint_and_its_features_predict_as_they_did(run, key, stored):
    before = lines(Path(run, stored, "predictions.jsonl"), "question_id", key)
    assert lines(reference_models.predict(run), "question_id", key) == before
    assert len({text for _, text in before}) > 1


def test_a_run_resumes():
    replayed = Path("continual/stage-2/replayed.jsonl").read_text()
    shutil.rmtree("continual/stage-2")
    settings = json.loads(Path("continual/run.json").read_text())["settings"]
    reference_models.train("sgp", f"site/{NAMES['continual']}", "continual", preset="tiny", settings=settings)
    assert Path("continual/stage-2/replayed.jsonl").read_text() == replayed != ""
