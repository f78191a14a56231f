"""`make gpu-check` at its tiny size, on the CPU and on the simulated GPU."""

import runpy
import sys

import pytest
import torch

from benchmarks.gpu_check import precision
from benchmarks.gpu_check.command import main
from reference_models.continual.methods.real_kmeans import RealKmeans
from tests.gpu.simulated_gpu import NAME, simulated_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, run `make gpu-check` itself")

# Between them, the two tests below run every check. If CVB_TEST_ROUNDS is above 1, each runs them all.
ON_THE_CPU = ["runs/siglip", "memory", "features/resnet", "continual", "other-models", "fewshot"]
ON_THE_GPU = ["runs", "memory", "precision", "features", "continual/finetune", "other-models/vlm", "fewshot/meta-iqan"]


def test_on_the_cpu(rounds, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu_check"] if rounds > 1 else ["gpu_check", "--only", *ON_THE_CPU])
    runpy.run_module("benchmarks.gpu_check", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("4 of 4 decoded alike") == 14
    assert printed.count("2 of 2 decoded alike") == 2
    assert printed.count(" hours\n") == 2
    assert "float32; resumed 3 times; 4 of 4 predicted alike" in printed
    assert printed.endswith("0 failed, 6 skipped\n")


def test_on_the_simulated_gpu(rounds, capsys):
    with simulated_gpu() as gpu:
        main(["--tiny"] if rounds > 1 else ["--tiny", "--only", *ON_THE_GPU])
    printed = capsys.readouterr().out
    assert printed.startswith(NAME)
    assert printed.count("mixed bfloat16") == 9
    assert printed.count("resumed") == 6
    assert printed.endswith("0 failed, 0 skipped\n")
    assert gpu.memory.refusals > 0


def test_planted_faults_fail_their_own_checks_and_hide_no_other(monkeypatch, capsys):
    def keeping_every_batch(method, stage, model):
        with torch.no_grad():
            return list(stage.batches(stage.samples))

    monkeypatch.setattr(RealKmeans, "after_task", keeping_every_batch)
    monkeypatch.setattr("reference_models.continual.replay.decoding.in_float32", lambda head, hidden: head(hidden))
    with simulated_gpu(), pytest.raises(SystemExit) as ended:
        main(["--tiny", "--only", "memory/univqa/real-kmeans", "precision"])
    failures = [line.partition(": ")[0] for line in ended.value.code.splitlines()[1:]]
    assert failures == ["memory/univqa/real-kmeans", "precision/replay-logits"]
    assert "| `precision/detr-boxes` |  |  | passed" in capsys.readouterr().out


def test_the_checks_are_chosen_by_the_start_of_their_names(capsys):
    main(["--list", "--only", "precision"])
    assert capsys.readouterr().out.split() == [f"precision/{name}" for name, _ in precision.checks(None)]
    with pytest.raises(SystemExit):
        main(["--only", "precision", "rnus"])
    assert "no check's name begins with 'rnus'" in capsys.readouterr().err
