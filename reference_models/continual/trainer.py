"""Trains UniVQA through a sequence of tasks, and answers the test questions after each."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmark_builder import CvbError, Manifest, progress
from reference_models.checkpoints import load_tensors, load_weights
from reference_models.continual.dataset import Batch, Example
from reference_models.continual.method import Method, Stage
from reference_models.continual.samples import Sample, read_samples, with_other_images
from reference_models.continual.schedule import plan_stage
from reference_models.continual.settings import Settings
from reference_models.continual.univqa import UniVQA
from reference_models.continual.vocabulary import Vocabulary
from reference_models.controls import SHUFFLED
from reference_models.features import Features
from reference_models.fitting import fit
from reference_models.json_files import read_lines, write_lines
from reference_models.runs import PREDICTIONS_FILE, VOCABULARY_FILE, write_losses
from reference_models.runtime import device, log, mixed_precision, seed_of

_WEIGHTS = "univqa.safetensors"


def train(
    method: Method,
    manifest: Manifest,
    features: Features,
    order: Sequence[str],
    settings: Settings,
    seed: int,
    run: Path,
) -> None:
    every_sample = read_samples(manifest, features, "train", list(manifest.tasks), labelled=True)
    training = _by_task(every_sample, order, settings.training.novel_group)
    test = read_samples(manifest, features, "test", order, labelled=False)
    if not (run / VOCABULARY_FILE).exists():
        Vocabulary.of(every_sample, settings.model).save(run / VOCABULARY_FILE)
    vocabulary = Vocabulary.load(run / VOCABULARY_FILE)
    torch.manual_seed(seed_of(seed, "model"))
    model = UniVQA(settings.model, vocabulary, features.width).to(device())
    if not settings.model.fc7:
        model.centre_on(torch.from_numpy(features.mean(sample.photo for sample in training[order[0]])))

    predictions = []
    for number in range(1, 2 if method.pools_tasks else len(order) + 1):
        stage = Stage(number, order, training, run, seed, settings, manifest, features, vocabulary)
        if (stage.folder / PREDICTIONS_FILE).exists():  # written last
            load_weights(model, load_tensors(stage.folder / _WEIGHTS)[0])
        else:
            log.info("All tasks together." if method.pools_tasks else f"Task {number} of {len(order)}: {stage.task}.")
            stage.folder.mkdir(exist_ok=True)
            own = [sample for task in order for sample in training[task]] if method.pools_tasks else stage.samples
            _learn(model, method, stage, [*own, *method.before_task(stage, model)])
            if number < len(order):
                method.after_task(stage, model.eval())
            seen = order if method.pools_tasks else order[:number]
            label = _protocol(manifest, settings)
            # A scorer must know the first task, which the novel-composition test leaves out.
            if not method.pools_tasks or len(order) < len(manifest.tasks) or (label and order != list(manifest.tasks)):
                label["trained_on"] = seen
            write_lines(stage.folder / PREDICTIONS_FILE, [record | label for record in _answer(model, stage, test)])
            write_losses(run)
            for unfinished in stage.folder.glob("*.partial"):
                unfinished.unlink()
        predictions += read_lines(stage.folder / PREDICTIONS_FILE)
    write_lines(run / PREDICTIONS_FILE, predictions)


def predict(
    run: Path, number: int, manifest: Manifest, features: Features, split: str, settings: Settings, shuffle: bool
) -> list[dict[str, Any]]:
    if not (path := run / f"stage-{number}" / _WEIGHTS).exists():
        raise CvbError(f"{run} has not finished a stage {number}. Choose another with --stage, or train on.")
    vocabulary = Vocabulary.load(run / VOCABULARY_FILE)
    model = UniVQA(settings.model, vocabulary, features.width).to(device())
    load_weights(model, load_tensors(path)[0])
    stage = Stage(number, [], {}, run, 0, settings, manifest, features, vocabulary)
    samples = read_samples(manifest, features, split, list(manifest.tasks), labelled=False)
    label = _protocol(manifest, settings) | (SHUFFLED if shuffle else {})
    return [record | label for record in _answer(model, stage, with_other_images(samples) if shuffle else samples)]


def _by_task(samples: Sequence[Sample], order: Sequence[str], novel_group: str) -> dict[str, list[Sample]]:
    """Each task's training samples. Only the first task keeps those of the novel group."""
    seen = [one for one in samples if not novel_group or one.group != novel_group or one.task == order[0]]
    return {task: [sample for sample in seen if sample.task == task] for task in order}


def _protocol(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    """What each prediction tells the scorer."""
    group = settings.training.novel_group
    return {"novel_group": group} if group and "group" in manifest.columns() else {}


def _learn(model: UniVQA, method: Method, stage: Stage, samples: Sequence[Sample]) -> None:
    """Only the weights carry over from task to task. The last update's are kept: nothing is chosen by a score."""
    settings = stage.settings.training
    dataset = stage.dataset(samples, settings.image_masking if stage.number > 1 else 0.0)

    def collate(examples: list[Example], rng: random.Random) -> Batch:
        return dataset.collate(examples, rng).to(device())

    def loss_of(batch: Batch) -> torch.Tensor:
        return model.loss(batch) + method.extra_loss(model, batch)

    if settings.compile:
        model.compile_layers()
    slow = set(model.slow_parameters())
    groups = [
        {"params": [one for one in model.parameters() if one.requires_grad and (one in slow) == is_slow], "lr": rate}
        for is_slow, rate in ((False, settings.rate), (True, settings.rate * settings.pretrained_rate))
    ]
    plan = plan_stage(stage, samples, settings.by_group and not method.pools_tasks)
    fit(model, torch.optim.Adam(groups, fused=True), dataset, collate, loss_of, plan, stage.folder / _WEIGHTS)


def _answer(model: UniVQA, stage: Stage, samples: Sequence[Sample]) -> list[dict[str, Any]]:
    decoded: list[list[int]] = []
    model.eval()
    with mixed_precision(), progress("Answering", " questions", total=len(samples)) as bar:
        for batch in stage.batches(samples):
            decoded += model.decode(batch).tolist()
            bar.update(len(batch.targets))
    return [
        {"question_id": sample.question_id, "task": sample.task, "answer": stage.vocabulary.answer(ids, sample.ocr)}
        for sample, ids in zip(samples, decoded, strict=True)
    ]
