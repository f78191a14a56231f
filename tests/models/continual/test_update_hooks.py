"""The hooks around each update, the parameter groups, and the state that a method builds up within a stage."""

import random
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import reference_models
from benchmark_builder import CvbError
from benchmarks.gpu_check.interrupting import train_with_interruptions
from reference_models import METHODS, Method
from reference_models.continual import trainer
from reference_models.devices import gpu
from reference_models.storage.checkpoints import load_tensors
from reference_models.training import loop
from tests.models.continual.stages import RATE, TASKS, first_weights, train_stages
from tests.models.continual.toy import Toy, flat, gradient_of, loss_of, weights_of
from tests.models.spies import unscored

OTHERS = TASKS["second"] + TASKS["third"][:2]


def method_with(**hooks):
    return type("Mine", (Method,), hooks)


def test_each_hook_runs_once_for_each_update_with_the_whole_unclipped_gradient():
    calls = []
    draws = []

    class Watching(Method):
        def extra_loss(self, model, batch):
            return model.bias.sum()

        @torch.enable_grad()
        def before_update(self, update, model):
            calls.append(("before", update.number, update.total))
            draws.append(update.random("a").random())
            update.scratch["weights"] = weights_of(model)
            others = update.gradients(OTHERS)
            expected = gradient_of(loss_of, weights_of(model), update.stage.samples, True)
            expected[16:] += 1
            assert_close(flat(weight.grad for weight in update.weights.values()), expected)
            assert_close(flat(others.values()), gradient_of(loss_of, weights_of(model), OTHERS, True))

        def after_update(self, update, model):
            calls.append(("after", update.number, update.total))
            assert not weights_of(model).equal(update.scratch["weights"])
            model.bias.zero_()

    assert_close = partial(torch.testing.assert_close, rtol=0, atol=1e-5)
    model = train_stages(Watching, {"training.steps": 2, "training.accumulation": 3, "training.clip": 0.01}, stages=2)
    assert calls == [("before", 1, 2), ("after", 1, 2), ("before", 2, 2), ("after", 2, 2)] * 2
    assert len(set(draws)) == 4
    assert max(map(len, model.taught)) == 2
    assert load_tensors(Path("run/stage-2/model.safetensors"))[0]["bias"].eq(0).all()


def test_a_new_gradient_counts_whatever_its_layout_in_memory():
    signs = torch.randn(2, 4, 2, generator=torch.Generator().manual_seed(1)).sign().permute(2, 1, 0)

    def before_update(self, update, model):
        model.weight.grad = signs
        model.bias.grad = None

    model = train_stages(method_with(before_update=before_update), {"training.steps": 1}, stages=1)
    moves = flat([-RATE * signs, torch.zeros(4)])
    torch.testing.assert_close(weights_of(model), first_weights() + moves, rtol=0, atol=1e-5)


def test_no_batch_is_prefetched_during_a_hook(monkeypatch):
    locks = []
    prefetched = loop.prefetched
    monkeypatch.setattr(gpu, "prefetches", lambda: True)
    monkeypatch.setattr(loop, "prefetched", lambda *given: (locks.append(given[-1]), prefetched(*given))[1])
    threads = set()

    class Threaded(Toy):
        def collate(self, samples, rng):
            threads.add(threading.current_thread())
            return super().collate(samples, rng)

    def hook(self, update, model):
        update.gradients(OTHERS)
        assert locks[-1].locked()

    train_stages(method_with(before_update=hook, after_update=hook), stages=1, model_class=Threaded)
    assert len(threads) == 2


def test_the_gradient_of_no_samples_is_refused():
    with pytest.raises(CvbError, match="got no samples"):
        train_stages(method_with(before_update=lambda self, update, model: update.gradients([])))


def test_each_of_a_methods_groups_has_its_own_rate_under_the_schedule():
    """Adam's first step moves a weight by the learning rate, and the warm-up begins at a fifth."""

    class Grouped(Method):
        def parameter_groups(self, stage, model):
            return [{"params": iter([model.weight])}, {"params": model.bias, "lr": 0.05}]

    model = train_stages(Grouped, {"training.steps": 1, "training.warm_up": 1}, stages=1)
    moves = (weights_of(model) - first_weights()).abs()
    assert (moves[:16].max(), moves[16:].max()) == pytest.approx((RATE / 5, 0.01), rel=1e-3)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda model: [{"params": [model.weight]}], "leaves out bias"),
        (lambda model: [{"params": model.parameters()}, {"params": [model.bias]}], "lists bias 2 times"),
        (lambda model: [{"params": model.parameters()}, {"params": []}], "Group 2 .* has no parameters"),
        (lambda model: [{"params": [*model.parameters(), nn.Parameter(torch.ones(3))]}], r"shape \(3,\)"),
        (lambda model: [{"params": model.parameters(), "learning_rate": 1}], "the key 'learning_rate'"),
        (lambda model: [{"params": set(model.parameters())}], "as a set"),
        (lambda model: model.parameters(), "must return a list of groups"),
        (lambda model: None, "must return a list of groups"),
    ],
)
def test_a_mistake_in_the_groups_is_named(groups, message):
    with pytest.raises(CvbError, match=message):
        train_stages(method_with(parameter_groups=lambda self, stage, model: groups(model)))


def test_a_parameter_that_the_model_leaves_out_gathers_no_gradient():
    class Partial(Toy):
        def parameter_groups(self, lr):
            return [{"params": [self.weight]}, {"params": []}]

    class BuildsOnTheModels(Method):
        def parameter_groups(self, stage, model):
            return model.parameter_groups(1.0)

        def extra_loss(self, model, batch):
            assert model.bias.grad is None
            return 0.0

    model = train_stages(BuildsOnTheModels, model_class=Partial)
    assert model.bias.grad is None
    assert flat([model.bias]).equal(first_weights()[16:])


class Averaging(Method):
    """It has every kind of state: some changed in place under a second name, some replaced, and some added later."""

    def before_task(self, stage, model):
        self.sums = stage.state["sums"] = {"bias": torch.zeros(4)}
        self.start = stage.state["previous"] = model.bias.detach().clone()
        self.weights = {weight: weight for weight in model.parameters()}
        return []

    def after_update(self, update, model):
        state = update.stage.state
        self.sums["bias"] += model.bias - state["previous"] + torch.rand(4)
        state["previous"] = model.bias.clone()
        state["count"] = state.get("count", 0) + 1
        state.setdefault("history", []).append([update.random("a").random(), model.weight[0].clone()])

    def after_task(self, stage, model):
        history = sum(draw * weight.sum() for draw, weight in stage.state["history"])
        model.bias.data = self.start + self.sums["bias"] / stage.state["count"] + history / 100


@pytest.mark.parametrize("method", ["agem", "si", Averaging])
def test_a_run_that_is_killed_in_every_stage_ends_the_same_to_the_bit(method):
    models = [train_stages(method, run="whole")]
    places = train_with_interruptions(lambda: models.append(train_stages(method)), Path("run"))
    assert len(places) == 3
    assert weights_of(models[1]).equal(weights_of(models[0]))


@pytest.mark.parametrize(("owner", "name"), [(METHODS["si"], "after_task"), (trainer, "write_answers")])
def test_the_state_outlives_a_kill_after_the_last_update(few, monkeypatch, owner, name):
    train = partial(unscored, reference_models.train, "si", few, model=Toy, order="oa", settings={"training.steps": 3})
    train("whole")
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train("run")
    train("run")
    for file in ("stage-1/importance.safetensors", "stage-2/model.safetensors"):
        whole, resumed = (load_tensors(Path(run, file))[0] for run in ("whole", "run"))
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
        assert whole["bias"].any()


def test_weights_without_their_state_are_refused():
    train_stages("si", stages=1)
    Path("run/stage-1/state.safetensors").unlink()
    with pytest.raises(CvbError, match=r"Restore state\.safetensors"):
        train_stages("si", stages=1)


@pytest.mark.parametrize(
    ("make", "change", "place"),
    [
        (lambda: 0, lambda self: setattr(self, "kept", self.kept + 1), "self.kept"),
        (lambda: 0, lambda self: setattr(self, "new", 1), "self.new"),
        (lambda: {"a": torch.zeros(2)}, lambda self: self.kept["a"].data.add_(1), "self.kept['a']"),
        (list, lambda self: self.kept.append(1), "self.kept[0]"),
        (lambda: np.zeros(2), lambda self: self.kept.fill(1), "self.kept"),
        (lambda: random.Random(0), lambda self: self.kept.random(), "self.kept"),
        (lambda: nn.Linear(1, 1), lambda self: self.kept.bias.add_(1), "self.kept.bias"),
    ],
)
def test_state_that_no_checkpoint_would_hold_is_refused_before_any_is_written(monkeypatch, make, change, place):
    class Forgetful(Method):
        def before_task(self, stage, model):
            self.kept = make()
            return []

        def after_update(self, update, model):
            change(self)

    for seconds in (0, 1000):
        monkeypatch.setattr(loop, "_SAVE_EVERY", seconds)
        with pytest.raises(CvbError, match=r"Keep the value in `stage\.state`") as raised:
            train_stages(Forgetful)
        assert f"`{place}`" in str(raised.value)
        assert list(Path("run/stage-1").iterdir()) == []


def test_a_value_that_a_checkpoint_cannot_hold_is_named():
    with pytest.raises(CvbError, match=r"cannot hold stage\.state\['seen'\], of the type set"):
        train_stages(method_with(after_update=lambda self, update, model: update.stage.state.update(seen={1})))
