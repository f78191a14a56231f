import json
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

import benchmark_builder as cvb
import reference_models
from reference_models.continual.methods import METHODS
from reference_models.models.univqa.dataset import QuestionDataset
from reference_models.registry import models_that_meet
from tests.models.presets import for_method

FOR_UNIVQA = [name for name, method in METHODS.items() if "univqa" in models_that_meet(method.needs)]


@pytest.fixture
def rates():
    """The first learning rate of each of UniVQA's updates. The graphs' tagger has only one group of parameters."""
    seen = []

    def note(optimizer, *_):
        if len(optimizer.param_groups) == 2:
            seen.append(optimizer.param_groups[0]["lr"])

    with register_optimizer_step_pre_hook(note):
        yield seen


@pytest.fixture(scope="module")
def three(miniature, tmp_path_factory):
    return cvb.build("vqacl", sample=True, tasks="count,color,type", out=tmp_path_factory.mktemp("built") / "three")


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({}, [0.2, 0.6, 1, 1, 0.1, 0.01]),
        ({"training.epochs": 12}, [0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01]),
    ],
)
def test_the_rate_warms_up_and_decays_in_every_task(briefly, rates, settings, factors):
    schedule = {"training.steps": 6, "training.warm_up": 2, "training.decay_at": [4, 5], "training.lr": 0.01}
    briefly("finetune", order="oa", settings=schedule | settings)
    assert rates == pytest.approx([0.01 * factor for factor in factors] * 2)


def test_pretrained_parts_move_at_their_own_rate(briefly):
    """Adam's first step moves a weight by the learning rate, whatever its gradient."""
    settings = {"training.steps": 1, "training.warm_up": 0, "training.pretrained_lr": 0.25}
    for run, rate in (("still", 0.0), ("moved", 0.01)):
        briefly("finetune", run, order="s", settings=settings | {"training.lr": rate})
    still, moved = (load_file(f"{run}/stage-1/univqa.safetensors") for run in ("still", "moved"))
    names = ["text.words.weight", "regions.fc7.weight", "ocr.fc7.weight", "classifier.weight", "layers.0.up.weight"]
    moves = [torch.dist(moved[name], still[name], torch.inf).item() for name in names]
    assert moves == pytest.approx([0.0025] * 3 + [0.01] * 2, rel=0.01)


def test_a_vqacl_task_is_five_sub_stages_in_a_shuffled_order(briefly, three, monkeypatch, rates):
    batches, collate = [], QuestionDataset.collate

    def note(dataset, examples, rng):
        batches.extend([[one.sample for one in examples]] * bool(examples[0].sample.answers))
        return collate(dataset, examples, rng)

    monkeypatch.setattr(QuestionDataset, "collate", note)
    settings = {"training.steps": 40, "training.warm_up": 0, "training.decay_at": [20], "memory.samples": 20}
    assert len(briefly("real-rnd", order="nc", manifest=three, settings=settings).matrix) == 2
    current = [max((one.task == "color", one.task, one.group) for one in batch)[1:] for batch in batches]
    assert all(
        len({one.group for one in batch if one.task == task}) == 1
        for batch, (task, _) in zip(batches, current, strict=True)
    )
    sub_stages = [key for key, _ in groupby(current)]
    assert sorted(sub_stages) == [(task, f"G{number}") for task in ("color", "count") for number in range(1, 6)]
    assert [group for _, group in sub_stages[:5]] != [group for _, group in sub_stages[5:]]
    assert [rate for rate, _ in groupby(rates)] == pytest.approx([6e-3, 6e-4] * 10)


@pytest.mark.parametrize("method", ["real-rnd", "real-kmeans"])
def test_the_memory_is_even_among_tasks_and_then_groups(briefly, three, taught, method):
    briefly(method, order=None, manifest=three, settings={"memory.samples": 20})
    for stage, task, each in ((1, "color", 4), (2, "type", 2)):
        kept = Counter((one.task, one.group) for one in taught[stage] if one.task != task)
        assert list(kept.values()) == [each] * 5 * stage


@pytest.mark.parametrize("method", FOR_UNIVQA)
def test_every_method_for_univqa_runs_the_novel_composition_protocol(briefly, three, taught, method, caplog):
    changes = for_method(method, {"training.novel_group": "g2", "penalty.samples": 8})
    score = briefly(method, order=None, manifest=three, settings=changes)
    assert {one.task for stage in taught for one in stage if one.group == "G2"} == {"count"}
    assert {"novel_accuracy", "seen_accuracy"} <= score.metrics.keys()
    assert "|accuracy:vqacl|" in score.signature
    assert "|novel:G2|" in cvb.score(reference_models.predict("run"), three).signature
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert settings.get("sgp", {}).get("graphs") == ("predicted" if method == "sgp" else None)
    assert ("learns from predicted scene graphs" in caplog.text) == (method == "sgp")


def test_a_doubtful_protocol_is_refused_before_any_work(briefly, three):
    with pytest.raises(cvb.CvbError, match="Choose from G1, G2"):
        briefly("finetune", order=None, manifest=three, settings={"training.novel_group": "5"})
    with pytest.raises(cvb.CvbError, match="has none"):
        briefly("finetune", settings={"training.novel_group": "G5"})
    with pytest.raises(cvb.CvbError, match="no ground-truth scene graphs"):
        briefly("sgp", order=None, manifest=three, settings={"sgp.graphs": "ground-truth"})
    assert not Path("run").exists()
