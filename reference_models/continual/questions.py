"""Which of a manifest's questions a run of a VQA model answers, in an evaluation or in `cvb predict`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.record import Record
from reference_models.continual.answering import write_answers
from reference_models.data.controls import SHUFFLED, image_shuffler
from reference_models.data.samples import Sample, SampleReader
from reference_models.devices.runtime import log
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context


def with_random_drawn(order: str | Sequence[str] | None, manifest: Manifest, seed: int) -> str | Sequence[str] | None:
    """Return the tasks in an order drawn from the seed if `order` is "random", and otherwise `order` itself.

    The tasks are sorted by a hash, so no library's generator has a part in the order. If the word is a task's name, or
    spells the letters of six tasks, it keeps that meaning.
    """
    if not isinstance(order, str) or order.strip().casefold() != "random":
        return order
    try:
        named_tasks = manifest.order(order)
    except CvbError:
        return sorted(manifest.tasks, key=lambda task: hashlib.sha256(f"order {seed} {task}".encode()).digest())
    log.warning(f"In {manifest.name}, the order {order!r} stands for {', '.join(named_tasks)}, so no order is drawn.")
    return order


def chosen_tasks(manifest: Manifest, order: str | Sequence[str] | None, splits: Sequence[str], flag: str) -> list[str]:
    """Return the tasks that the user has chosen with `flag`. Refuse a task without questions in one of the splits."""
    tasks = list(manifest.tasks) if order is None else manifest.order(order)
    for task in manifest.metadata["tasks"]:
        empty_splits = [name for name in splits if not task["rows"].get(name)]
        if task["name"] in tasks and empty_splits:
            raise CvbError(f"{task['name']} has no {empty_splits[0]} questions. Leave it out with {flag}.")
    return tasks


def tasks_to_answer(record: Record, manifest: Manifest) -> list[str]:
    """Return the run's tasks; or all the manifest's tasks, if the run is tested on another manifest for transfer."""
    if manifest.fingerprint == record.fingerprint:
        return list(record.order)
    return list(manifest.tasks)


def questions_to_answer(record: Record, reader: SampleReader, split: str) -> tuple[list[Sample], dict[str, Any]]:
    """Return the samples to answer, and the keys by which their predictions say which part of the split they cover."""
    manifest = reader.manifest
    tasks = tasks_to_answer(record, manifest)
    samples = reader.read(split, tasks, labelled=False)
    if not samples:
        task_names = ", ".join(tasks)
        raise CvbError(f"{manifest.name} has no {split} questions of {task_names}.")
    label: dict[str, Any] = {}
    if len(tasks) < len(manifest.tasks):
        label["scored_tasks"] = tasks
    if 0 < record.limit < len(samples):
        rows = manifest.table(split, tasks=tasks, columns=["task", "question_id"], limit=record.limit)
        chosen = set(zip(rows["task"], rows["question_id"], strict=True))
        samples = [sample for sample in samples if (sample.task, sample.question_id) in chosen]
        label["subset"] = True
    return samples, label


def images_needed(record: Record, manifest: Manifest, split: str) -> list[str]:
    """Return the paths of the images that predicting on a split opens."""
    samples, _ = questions_to_answer(record, SampleReader(manifest), split)
    return [str(sample.image_path) for sample in samples]


def write_predictions(
    model: Answerer,
    samples: Sequence[Sample],
    label: dict[str, Any],
    record: Record,
    context: Context,
    shuffle_images: bool,
    out: Path,
) -> None:
    """Write the model's answers to `out`, each with the `label`. `shuffle_images` gives each sample another image."""
    if shuffle_images:
        with_other_image = image_shuffler(sample for sample in samples if sample.image_path)
        samples = [with_other_image(sample) if sample.image_path else sample for sample in samples]
        label = label | SHUFFLED
    if out.parent.resolve() != context.folder.resolve():  # the work may outlast the run, and another take its folder
        this_run = [context.inputs_digest, record.identity(), record.revisions, record.images]
        context = replace(context, inputs_digest=repr(this_run))
    write_answers(model, samples, context, label, out)
