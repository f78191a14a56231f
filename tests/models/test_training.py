import json
import shutil
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch

import benchmark_builder as cvb
import reference_models
from reference_models import presets
from reference_models.devices import gpu
from reference_models.training import loop
from tests.models.presets import for_method


def contents(run):
    return {path.relative_to(run): path.read_bytes() for path in Path(run).rglob("*.jsonl")}


@pytest.mark.parametrize("method", ["sgp", "ewc", "real-kmeans"])
def test_a_run_that_is_cut_off_again_and_again_equals_an_unbroken_one(briefly, monkeypatch, method):
    settings = for_method(method, {"training.steps": 12, "replay.epochs": 25, "model.dropout": 0.1})
    briefly(method, "whole", settings=settings)

    updates, clip = count(1), torch.nn.utils.clip_grad_norm_

    def cut_off(*given, **options):
        if next(updates) % 17 == 0:
            raise KeyboardInterrupt
        return clip(*given, **options)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", cut_off)
    monkeypatch.setattr(loop, "_SAVE_EVERY", 0)
    monkeypatch.setattr(gpu, "prefetches", lambda: True)  # as on a GPU
    monkeypatch.setattr(loop, "_LOG_EVERY", 4)
    for cuts in range(20):  # noqa: B007
        try:
            briefly(method, "broken", settings=settings)
            break
        except KeyboardInterrupt:
            pass
    whole, broken = contents("whole"), contents("broken")
    del whole[Path("losses.jsonl")], broken[Path("losses.jsonl")]
    assert cuts >= 2
    assert broken == whole


def test_a_run_folder_and_predicting_from_it(cli, few):
    result = cli(*f"train finetune --manifest {few.path} --out run --preset tiny --order oa".split())
    scores = json.loads(Path("run/scores.json").read_text())
    assert scores["metrics"] == cvb.score("run", few).metrics
    assert scores["signature"] in result.stdout
    losses = [json.loads(line)["loss"] for line in Path("run/losses.jsonl").read_text().splitlines()]
    assert losses[7] < losses[0] / 2

    cli("predict", "run", "--stage", 1, "--out", "first.jsonl")
    assert cvb.score("first.jsonl", few).tasks["object"]["accuracy"] == scores["matrix"][0][0]
    cli("predict", "run", "--split", "train", "--out", "seen.jsonl")
    assert cvb.score("seen.jsonl", few, split="train").tasks["attribute"]["accuracy"] > 90


def test_a_run_follows_its_manifest_and_never_takes_a_rebuilt_one_for_it(cli):
    build = partial(cvb.build, "clove-function", sample=True, tasks="o", out="first", settings={"sizes.train": 8})
    options = {"preset": "tiny", "settings": {"training.steps": 2}}
    reference_models.train("finetune", build(), "run", **options)
    shutil.copytree("first", "far/kept")  # a copy beside the manifest would be found
    rebuilt = build(seed=1, overwrite=True)
    for command in (["predict", "run"], ["report", "run", "--out", "table.md"]):
        assert f"first now has {rebuilt.fingerprint[:16]}" in cli(*command).stderr
    assert cli("report", "run", "far/kept", "--out", "table.md").exit_code == 0
    shutil.move("far/kept", "manifests/renamed")
    assert reference_models.predict("run").name == "predictions-renamed-test.jsonl"
    assert "finetune" in cvb.write_report("run", "table.md").read_text()


def test_a_folder_is_never_taken_over(briefly):
    briefly("finetune", order="o")
    with pytest.raises(cvb.CvbError, match=r"another run: seed was 0; training\.steps was 4"):
        briefly("finetune", order="o", seed=1, settings={"training.steps": 5})
    with pytest.raises(cvb.CvbError, match="is not a run"):
        briefly("finetune", ".")


def test_a_run_outlives_a_change_of_its_preset_but_not_of_its_command(briefly, monkeypatch):
    before, resolve = briefly("finetune", order="o", settings={"training.clip": 0.5}), presets.resolve

    def with_another_rate(folders, preset, conditions, defaults, *rest):
        return resolve(folders, preset, conditions, [{"training.lr": 0.5}], *rest)

    monkeypatch.setattr(presets, "resolve", with_another_rate)
    shutil.rmtree("run/stage-1")
    assert briefly("finetune", order="o", settings={"training.clip": "0.5"}) == before
    assert json.loads(Path("run/run.json").read_text())["settings"]["training"]["lr"] == 6e-3
    for settings in ({}, {"training.clip": 0.25}, {"training.clip": 0.5, "training.lr": 0.5}):
        with pytest.raises(cvb.CvbError, match="holds another run"):
            briefly("finetune", order="o", settings=settings)


def test_the_paper_preset_takes_steps_with_the_pretrained_weights(hub, miniature):
    sizes = {"sizes.train": 2, "sizes.val": 0, "sizes.test": 1}
    manifest = cvb.build("clove-function", sample=True, tasks="os", settings=sizes)
    brief = {
        "features.image_size": 128,
        "features.attributes": "",
        "training.steps": 2,
        "replay.epochs": 1,
        "replay.qa_tokens": 4,
    }
    brief |= {"sgp.graph_tokens": 4, "sgp.stored_prompts": 2}
    assert len(reference_models.train("sgp", manifest, "run", settings=brief).matrix) == 2
    losses = {one["model"]: one["loss"] for one in map(json.loads, Path("run/losses.jsonl").read_text().splitlines())}
    assert losses.keys() == {"univqa", "generator"}


def test_a_missing_extra_is_one_line():
    program = "import sys; sys.modules['torch'] = None; from benchmark_builder.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", program, "features", "any"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), "`models` extra" in ended.stderr) == (1, 1, True)
