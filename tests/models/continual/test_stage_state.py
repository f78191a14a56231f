"""What a stage was scored with is what resuming and predicting get, whatever a method does to the weights."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import benchmark_builder as cvb
import reference_models
from reference_models import Method
from reference_models.continual import trainer
from reference_models.storage.json_files import read_lines


class Averaging(Method):
    def before_task(self, stage, model):
        self.start = [one.detach().clone() for one in model.parameters()]
        return []

    def after_task(self, stage, model):
        for weight, start in zip(model.parameters(), self.start, strict=True):
            weight.data.lerp_(start, 0.7)


class Growing(Method):
    def extend_model(self, stage, model):
        if stage.number > 1:
            model.requires_grad_(False)
            model.fuse.append(nn.Linear(64, 64))
        return model


class Freezing(Method):
    def after_task(self, stage, model):
        model.question.requires_grad_(False)
        model.words.requires_grad_(False)


@pytest.fixture
def train(briefly):
    return lambda method, out="run": briefly(method, out, "oar", model="siglip", settings={"training.steps": 8})


@pytest.mark.parametrize("method", [Averaging, Growing, Freezing])
def test_predicting_and_resuming_find_the_weights_that_were_scored(train, method):
    train(method)
    for stage in (1, 2, 3):
        again = read_lines(reference_models.predict("run", stage=stage))
        scored = read_lines(Path(f"run/stage-{stage}/predictions.jsonl"))
        assert [one["answer"] for one in again] == [one["answer"] for one in scored]

    shutil.copytree("run", "resumed", ignore=shutil.ignore_patterns("stage-3", "scores.json"))
    train(method, "resumed")
    whole, resumed = (load_file(f"{run}/stage-3/model.safetensors") for run in ("run", "resumed"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert "words.weight" in whole


def test_a_run_that_is_cut_off_after_averaging_does_not_average_twice(train, monkeypatch):
    train(Averaging, "whole")
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "write_answers", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(Averaging)
    train(Averaging)
    whole, resumed = (load_file(f"{run}/stage-1/model.safetensors") for run in ("whole", "run"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_penalty_leaves_new_layers_free(train):
    class GrowingEwc(reference_models.METHODS["ewc"]):
        def extend_model(self, stage, model):
            model.fuse.append(nn.Linear(64, 64))
            return model

    train(GrowingEwc)
    assert (
        load_file("run/stage-2/importance.safetensors").keys() > load_file("run/stage-1/importance.safetensors").keys()
    )


def nothing(self, *arguments):
    return 0.0


@pytest.mark.parametrize(
    ("members", "name", "nearest"),
    [
        ({"after_step": nothing}, "after_step", "after_update"),
        ({"after_step": nothing, "extra_loss": nothing}, "after_step", "after_update"),
        ({"on_step_end": nothing, "after_task": nothing}, "on_step_end", "after_update"),
        ({"on_step_begin": nothing}, "on_step_begin", "before_update"),
        ({"before_backward": nothing}, "before_backward", "extra_loss"),
        ({"after_backward": nothing}, "after_backward", "before_update"),
        ({"before_updates": nothing, "after_task": nothing}, "before_updates", "before_update"),
        ({"param_groups": nothing, "after_task": nothing}, "param_groups", "parameter_groups"),
        ({"after_tasks": nothing}, "after_tasks", "after_task"),
        ({"extra_losses": nothing, "after_task": nothing}, "extra_losses", "extra_loss"),
        ({"observe": nothing}, "observe", r"\w+"),
        ({"pool_tasks": True}, "pool_tasks", "pools_tasks"),
    ],
)
def test_a_member_that_is_no_hook_is_refused_with_the_nearest_hook(train, members, name, nearest):
    with pytest.raises(cvb.CvbError, match=f"`{name}`, which is no hook.*The nearest is `{nearest}`"):
        train(type("Mine", (Method,), members))
    assert not Path("run").exists()


class CallsItsHelper(Method):
    def after_task(self, stage, model):
        return [self.after_update(stage, weight) for weight in model.parameters()]

    def after_update(self, stage_or_number, weight):
        return weight


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (CallsItsHelper, "is also called by the class itself"),
        (type("Mine", (Method,), {"parameter_groups": lambda self, model: []}), "does not take"),
        (type("Mine", (Method,), {"before_update": lambda self, model, update: None}), "does not take"),
        (type("Mine", (Method,), {"after_update": True}), "does not take"),
    ],
)
def test_a_helper_with_a_hooks_name_is_refused(train, method, fault):
    with pytest.raises(cvb.CvbError, match=f"{fault}.*begin its name with an underscore"):
        train(method)
    assert not Path("run").exists()


def test_a_misspelt_member_of_a_model_is_refused(briefly):
    model = type("Mine", (reference_models.MODELS["siglip"],), {"parameter_group": nothing})
    with pytest.raises(cvb.CvbError, match="The nearest is `parameter_groups`"):
        briefly("finetune", model=model)


def test_a_methods_own_functions_are_no_hooks(briefly):
    class Mine(Method):
        def extra_loss(self, model, batch):
            return sum(self.after_step(one) for one in model.parameters())

        def after_step(self, weight):
            return 0.0

        def plot(self):
            return "for a notebook"

    assert briefly(Mine, order="o", model="siglip").matrix
