"""A few-shot run from end to end: its settings, training, then adaptation."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import CvbError, Manifest
from reference_models import presets
from reference_models.checkpoints import load_tensors, load_weights
from reference_models.features import OWN, FeatureSettings, has_own
from reference_models.fewshot.job import WEIGHTS_FILE, Job
from reference_models.fewshot.maml import meta_train
from reference_models.fewshot.methods import METHODS
from reference_models.fewshot.models.selfsup import SelfSup
from reference_models.fewshot.settings import Settings
from reference_models.json_files import write_json
from reference_models.runs import PREDICTIONS_FILE, VOCABULARY_FILE, Record, open_run, write_losses
from reference_models.runtime import seed_of

__all__ = ["METHODS", "Settings", "feature_settings", "plan", "predict", "train"]


def feature_settings(preset: str, changes: Mapping[str, Any], own: bool) -> FeatureSettings:
    changes = {**changes, **({"features.backbone": OWN} if own else {})}
    return presets.resolve("fewshot", preset, [], changes, Settings).features.as_regions()


def plan(
    name: str,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    edition: str = "",
) -> tuple[Settings, list[str], list[str]]:
    """The settings, the names of those that are not the preset's, and an empty task order."""
    if order is not None:
        raise CvbError(f"--order is for continual methods, and {name} adapts to episodes.")
    (model, trainer), first = METHODS[name], next(manifest.episodes())
    defaults: dict[str, Any] = {"tasks.ways": len(first.tasks), "tasks.shots": len(first.support) // len(first.tasks)}
    defaults |= {"features.backbone": OWN} if has_own(manifest) and model is not SelfSup else {}
    changes = defaults | dict(presets.dotted(changes))
    resolve = partial(presets.resolve, f"{edition}fewshot", preset, changes=changes, form=Settings)
    given = resolve([name]).model.given
    if given not in model.accepts:
        raise CvbError(f'{name} takes only model.given = "{model.accepts[0]}".')
    return resolve([name, f"meta {given}" if trainer is meta_train else f"{name} {given}"]), sorted(changes), []


def train(method: object, manifest: Manifest, record: Record, run: Path, skip_missing: bool) -> None:
    job = Job(manifest, record, msgspec.convert(record.settings, Settings), run)
    photos, sight = job.photos(skip_missing)
    with open_run(run, record):
        if (run / PREDICTIONS_FILE).exists():
            return
        training, held_out = job.rows()
        if not (run / VOCABULARY_FILE).exists():
            write_json(run / VOCABULARY_FILE, job.lexicon(training))
        adapter = job.adapter(photos, sight)
        examples, seed = map(adapter.examples, (training, held_out)), seed_of(record.seed, "training")
        METHODS[record.method][1](adapter.model, next(examples), next(examples), job.settings, seed, run / WEIGHTS_FILE)
        write_losses(run)
        job.write(adapter, "test", run / PREDICTIONS_FILE)


def predict(
    run: Path,
    record: Record,
    manifest: Manifest,
    split: str,
    stage: int | None,
    changes: Mapping[str, Any],
    out: Path,
    skip_missing: bool,
    shuffle_images: bool,
) -> None:
    if stage is not None:
        raise CvbError(f"--stage is for continual methods, and {record.method} has none.")
    if not (run / WEIGHTS_FILE).exists():
        raise CvbError(f"{run} has not finished training. Run `cvb train` again.")
    job = Job(manifest, record, presets.amend(record.settings, changes, "adaptation", Settings), run)
    adapter = job.adapter(*job.photos(skip_missing))
    load_weights(adapter.model, load_tensors(run / WEIGHTS_FILE)[0])
    job.write(adapter, split, out, shuffle_images)
