"""What a run records of itself: the stage before training, its cost, and the dashboards."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import benchmark_builder as cvb
from reference_models.continual import trainer


def cost(run):
    return json.loads(Path(run, "run.json").read_text())["cost"]


def test_stage_zero_gives_forward_transfer_and_changes_nothing_else(briefly):
    plain = briefly("finetune", "plain", model="siglip")
    score = briefly("finetune", model="siglip", stage_zero=True)
    assert (score.matrix, plain.untrained, len(score.untrained)) == (plain.matrix, None, 3)
    gains = [score.matrix[task - 1][task] - score.untrained[task] for task in (1, 2)]
    assert score.metrics["forward_transfer"] == pytest.approx(sum(gains) / 2)
    assert briefly("finetune", "plain", model="siglip", stage_zero=True).untrained == score.untrained


def test_the_cost_is_what_a_method_holds(briefly):
    for method in ("finetune", "lwf", "ewc", "real-rnd"):
        briefly(method, method, order="ok", model="siglip")
    briefly("real-rnd", "twice", order="ok", model="siglip", settings={"memory.share": 0.5})
    model, importance = (Path("ewc/stage-1", f"{name}.safetensors").stat().st_size for name in ("model", "importance"))
    stored = {run: cost(run)["stored_bytes"] for run in ("finetune", "lwf", "ewc", "real-rnd", "twice")}
    assert stored["finetune"] == 0
    assert (stored["lwf"], stored["ewc"]) == pytest.approx((model, 2 * importance), rel=0.01)
    assert stored["twice"] == pytest.approx(2 * stored["real-rnd"], rel=0.3)
    before = cost("ewc")
    briefly("ewc", "ewc", order="ok", model="siglip")
    assert cost("ewc")["stored_bytes"] == before["stored_bytes"]
    assert cost("ewc")["training_seconds"] >= before["training_seconds"] > 0


@pytest.fixture
def own_wandb(server, monkeypatch):
    """wandb knows no address but our own server's, and no folder but the test's."""
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb-home").absolute()))
    monkeypatch.delenv("WANDB_MODE", raising=False)


def test_both_dashboards_get_the_curves_offline(briefly, server, own_wandb):
    score = briefly("finetune", order="ok", model="siglip", log=["TensorBoard", "wandb"])

    events = EventAccumulator("run/tensorboard").Reload()
    curves = {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    losses = [json.loads(line)["loss"] for line in Path("run/losses.jsonl").read_text().splitlines()]
    assert curves["model/loss"] == [(4, pytest.approx(losses[0])), (8, pytest.approx(losses[1]))]
    assert curves["test/average_accuracy"][-1] == (2, pytest.approx(score.metrics["average_accuracy"]))
    assert {"model/learning_rate", "model/samples_per_second", "test/accuracy/object"} < set(curves)
    [log] = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert all(tag.encode() in log.read_bytes() for tag in curves)
    assert server.requests == []


def test_wandb_gets_nothing_about_the_machine(briefly, server, own_wandb, tmp_path, monkeypatch):
    import wandb

    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", f"{server.url}/secret-project.git"], check=True)
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    (tmp_path / "words.vec").write_text(f"1 300\nred {'1 ' * 300}\n")
    wandb.teardown()  # so that it looks at the machine again
    briefly("finetune", order="o", settings={"features.word_vectors": str(tmp_path / "words.vec")}, log="wandb")

    [folder] = Path("run/wandb").glob("offline-run-*")
    [log] = folder.glob("*.wandb")
    private = ["secret-host", "secret-project", str(tmp_path), sys.executable]
    assert [text for text in [*private, "words.vec"] if text.encode() in log.read_bytes()] == ["words.vec"]
    assert (list(folder.glob("files/*")), server.requests) == ([], [])


def test_offline_each_part_of_a_run_has_its_own_wandb_id_and_a_crash_is_marked(briefly, server, own_wandb, monkeypatch):
    import wandb

    exit_codes = []
    finish = wandb.Run.finish

    def watched_finish(run, exit_code=None):
        exit_codes.append(exit_code)
        finish(run, exit_code)

    monkeypatch.setattr(wandb.Run, "finish", watched_finish)
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "write_answers", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            briefly("finetune", order="o", model="siglip", log="wandb")
    briefly("finetune", order="o", model="siglip", log="wandb")
    assert len({log.name for log in Path("run/wandb").glob("offline-run-*/*.wandb")}) == 2
    assert (exit_codes, server.requests) == ([1, 0], [])


def test_wandb_can_be_disabled(briefly, server, own_wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    briefly("finetune", order="o", model="siglip", log="wandb")
    assert (list(Path("run").rglob("*.wandb")), server.requests) == ([], [])


def test_an_unknown_dashboard_is_refused_before_any_work(briefly):
    with pytest.raises(cvb.CvbError, match="Choose from tensorboard, wandb"):
        briefly("finetune", log="mlflow")
    assert not Path("run").exists()
