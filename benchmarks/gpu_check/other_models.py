"""The `siglip` and `vlm` models, on random embeddings, images and words. The second has SmolVLM-256M's shape."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from benchmarks.gpu_check import stand_ins
from benchmarks.gpu_check.stand_ins import text
from reference_models import Sample, presets
from reference_models.context import build_model
from reference_models.continual import run, trainer
from reference_models.continual.answering import answer
from reference_models.runtime import device

_PAIRS = [("siglip", "finetune"), ("siglip", "der++"), ("vlm", "finetune"), ("vlm", "o-lora")]


def measure(table, folder, paper, changes):
    words, count = stand_ins.words(3000 if paper else 40), 2048 if paper else 8
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))
    manifest = SimpleNamespace(name="random", image=lambda path: image)
    embeddings = torch.rand(count, 1, 768).half().numpy()
    features = SimpleNamespace(maps=lambda rows: embeddings[list(rows)])
    samples = [
        Sample(task, text(words, 5, 15), (text(words[:1000], 1, 1),), photo=row, image_path="", manifest=manifest)
        for task in stand_ins.TASKS
        for row in range(count)
    ]
    own = {"siglip": {}, "vlm": {"model.name": stand_ins.smolvlm(folder, paper), "model.max_new_tokens": 3}}
    for model, method in _PAIRS:
        with table.trying(f"{method}, {model}"):
            warm_up = (20 if model == "siglip" else 2) if paper else 1
            setup = run.set_up(method, model, manifest)
            brief = {"training.updates": 4 * warm_up + 1, "training.epochs": 0, **own[model], **changes}
            brief |= {} if paper else {"training.batch_size": 2}
            settings = presets.resolve(
                ["continual", model], "paper" if paper else "tiny", [], [], brief, setup.settings_type
            )
            context = stand_ins.context(folder / f"{model}-{method}", settings, manifest, features, samples)
            _pair(table, setup, context, warm_up, 64 if model == "vlm" else count)


def _pair(table, setup, context, warm_up, answered):
    method, name, training = setup.method.cls(), setup.model.name, trainer.training_samples(context)
    stage, model = trainer._enter_stage(1, method, build_model(setup.model.cls, context), context, training)
    if setup.method.name == "finetune":
        exact = model if name == "siglip" else build_model(setup.model.cls, _in_float32(context))
        few = stage.samples[:2]
        table.compare(name, exact, lambda: exact.loss(stage.batch(few)), partial(answer, exact, few, 2))
        del exact
        ask, questions = partial(answer, model.to(device())), stage.samples[:answered]
        ask(questions[: (size := context.settings.training.eval_batch_size)], size)
        with table.timing(f"{name}, answering", len(questions), "questions"):
            ask(questions, size)
    else:
        method.after_task(stage, model.eval())
        stage, model = trainer._enter_stage(2, method, model, context, training)
    with table.training(f"{setup.method.name}, {name}", warm_up, "samples", context.settings.training.batch_size):
        trainer._learn(model, method, stage, [*stage.samples, *method.before_task(stage, model)])


def _in_float32(context):
    stored, kind = presets.as_json(context.settings), type(context.settings)
    return replace(context, settings=presets.amend(stored, {"model.dtype": "float32"}, "model", kind))
