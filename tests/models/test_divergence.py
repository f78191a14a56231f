"""A run whose training ends diverged has failed."""

from pathlib import Path

import pytest
import torch

import benchmark_builder as cvb
from reference_models.training import loop
from reference_models.training.plan import Plan
from tests.models.colours import colours, record, train


def fit(losses, updates=None):
    """Train a model whose losses are given. Training is interrupted where they end."""
    model, coming = torch.nn.Linear(1, 1), iter(losses)
    plan = Plan(updates or len(losses), 1, 0)

    def loss_of(batch):
        return 0 * model.weight.sum() + next(coming)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loop.fit(model, optimizer, [0], lambda samples, rng: samples, loss_of, plan, Path("model.safetensors"))


@pytest.mark.parametrize(
    "losses", [[3] + [900] * 40, [3] * 40 + [900], [3, float("nan")]], ids=["early", "late", "nan"]
)
def test_training_that_ends_diverged_saves_nothing(losses):
    with pytest.raises(cvb.CvbError, match="The run has failed"):
        fit(losses)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize("losses", [[3] + [900] * 20 + [2] * 20, [0.1] * 20 + [15]], ids=["recovered", "a hard batch"])
def test_a_high_loss_that_does_not_last_is_no_failure(losses):
    fit(losses)
    assert Path("model.safetensors").exists()


def test_resuming_does_not_hide_an_explosion(monkeypatch):
    monkeypatch.setattr(loop, "_LOG_EVERY", 2)
    with monkeypatch.context() as patch:
        clock = iter([0, 0, 1000, 1000, 1000])
        patch.setattr(
            loop, "time", type("Time", (), {"monotonic": lambda: next(clock), "perf_counter": loop.time.perf_counter})
        )
        with pytest.raises(StopIteration):
            fit([3, 900], updates=4)
    assert Path("model.partial").exists()
    with pytest.raises(cvb.CvbError, match="from 3 to 900"):
        fit([900, 900], updates=4)


def test_a_diverged_run_is_marked_has_no_scores_and_gives_way_to_a_corrected_one():
    colours()
    with pytest.raises(cvb.CvbError, match="the loss has exploded"):
        train(settings={"training.lr": 3000, "training.steps": 3})
    assert "exploded" in record()["failure"]
    assert [file.name for file in Path("run").glob("[!.]*")] == ["run.json"]
    train()
    assert (record()["failure"], Path("run/scores.json").exists()) == ("", True)
