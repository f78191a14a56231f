"""MCITlib's recipe: the preset's values, its schedule, and the sweep for its table on UCIT."""

from math import ceil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import transformers

import benchmark_builder as cvb
import reference_models
from reference_models import Sample, Stage
from reference_models.continual import run as continual
from reference_models.continual.schedule import plan_stage
from reference_models.continual.settings import settings_of_run

pytestmark = pytest.mark.usefixtures("in_this_process")


def settings_on(protocol, method="finetune", **changes):
    manifest = SimpleNamespace(name=protocol, protocol=protocol, columns=list)
    return settings_of_run(continual.set_up(method, "vlm", manifest), manifest, "mcitlib", changes, [])[0]


def plan(settings, task, rows):
    samples = [Sample(task, "why?")] * rows
    return plan_stage(Stage(1, [task], {task: samples}, None, 0, settings, None), samples, False)


@pytest.mark.parametrize(("protocol", "rank", "lr"), [("ucit", 16, 2e-4), ("mllm-cl", 32, 2e-5)])
def test_the_preset_has_the_published_values(protocol, rank, lr):
    settings = settings_on(protocol, "moe-lora")
    model = settings.model
    assert (model.lora_rank, model.lora_alpha, model.lora_dropout, model.projector_lr) == (rank, 2 * rank, 0.05, 2e-5)
    assert (settings.training.lr, settings.training.batch_size) == (lr, 64)
    assert rank % settings.method.experts == 0


def test_mllm_cl_trains_its_tasks_for_the_published_epochs(miniature):
    tasks = cvb.build("mllm-cl", sample=True, out="mllm-cl").tasks
    assert [plan(settings_on("mllm-cl"), task, 640).updates for task in tasks] == [10, 30, 10, 20, 10]


@pytest.mark.parametrize("rows", [65, 700, 23_998, 40_000])
def test_the_schedule_is_that_of_transformers_with_three_percent_of_warm_up(rows):
    ours = plan(settings_on("ucit"), "ArxivQA", rows)
    assert ours.updates == ceil(rows / 64)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = transformers.get_cosine_schedule_with_warmup(optimizer, ceil(0.03 * ours.updates), ours.updates)
    updates = range(ours.updates)
    assert list(map(ours.lr_factor, updates)) == pytest.approx(list(map(theirs.lr_lambdas[0], updates)))


def test_the_preset_is_refused_for_another_model(few):
    with pytest.raises(cvb.CvbError, match="mcitlib is for a vision-language model"):
        reference_models.train("finetune", few, "run", model="siglip", preset="mcitlib")
    assert not Path("run").exists()


def test_the_sweep_runs_with_its_own_preset_to_a_table_beside_the_published_one(cli, miniature):
    cvb.build("ucit", sample=True, tasks=["ArxivQA", "IconQA"], out="manifests/ucit")
    brief = ["model.name=", "model.max_new_tokens=2", "training.accumulation=1", "training.epochs=0.25"]
    brief += ["training.batch_size=2", "training.eval_batch_size=12"]
    result = cli("sweep", "ucit-table", *(word for change in brief for word in ("--set", change)))
    assert result.exit_code == 0, result.stderr
    assert "The router accuracy of routed-lora" in result.stdout

    table = pd.read_csv(cvb.write_report("runs/ucit-table", "table.csv", published=True), index_col="Method")
    methods = [label.split()[0] for label in table.query("Role == 'method'").index]
    assert sorted(methods) == ["finetune", "moe-lora", "o-lora", "reg-lora", "routed-lora"]
    assert table.loc["O-LoRA, earlier adapters off (published, other data)", "Backward transfer"] == -13.99
