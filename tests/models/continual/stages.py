"""Trains the toy through a method's stages, without a manifest or scores."""

from pathlib import Path
from types import SimpleNamespace

import torch

from reference_models import Stage, presets
from reference_models.continual import run as continual
from reference_models.continual import trainer
from reference_models.continual.hooks import refuse_unknown_hooks
from tests.models.continual.toy import Toy, make_tasks, weights_of

TASKS = make_tasks(5, 5, 5)
RATE = 0.2
# Each update has all of a task's samples, at a constant rate.
WHOLE_TASKS = {
    "training.steps": 4,
    "training.epochs": 0,
    "training.batch_size": 5,
    "training.lr": RATE,
    "training.warm_up": 0,
    "training.decay_at": [],
    "training.clip": 0,
    "memory.samples": 4,
}


def first_weights():
    torch.manual_seed(0)
    return weights_of(Toy())


def train_stages(method, settings=(), run="run", stages=3, model_class=Toy):
    """Return the model after the stages. Each stage has a new instance of the method, as in a resumed run."""
    manifest = SimpleNamespace(name="toy", tasks=list(TASKS))
    setup = continual.set_up(method, model_class, manifest)
    refuse_unknown_hooks(setup)
    resolved = presets.resolve(["continual"], "paper", [], [], WHOLE_TASKS | dict(settings), setup.settings_type)
    torch.manual_seed(0)
    model = model_class()
    for number in range(1, stages + 1):
        instance = setup.method.cls()
        stage = Stage(number, list(TASKS), TASKS, Path(run), 0, resolved, manifest, collate=model.collate)
        stage.folder.mkdir(parents=True, exist_ok=True)
        model = instance.extend_model(stage, model)
        trainer.learn(model, instance, stage, [*stage.samples, *instance.before_task(stage, model)])
        instance.after_task(stage, model)
    return model
