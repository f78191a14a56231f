"""A continual run from end to end: its settings, its checks and its features, around the trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import CvbError, Manifest
from reference_models import presets
from reference_models.continual import trainer
from reference_models.continual.method import Method
from reference_models.continual.methods import METHODS
from reference_models.continual.settings import Settings
from reference_models.features import OWN, FeatureSettings, has_own, prepare
from reference_models.json_files import write_lines
from reference_models.runs import Record, open_run

__all__ = ["METHODS", "feature_settings", "plan", "predict", "train"]


def feature_settings(preset: str, changes: Mapping[str, Any], own: bool) -> FeatureSettings:
    changes = {**changes, **({"features.detector": OWN} if own else {})}
    return presets.resolve("continual", preset, [], changes, Settings).features


def plan(
    name: str, manifest: Manifest, preset: str, changes: Mapping[str, Any], order: str | Sequence[str] | None
) -> tuple[Settings, list[str]]:
    tasks = list(manifest.tasks) if order is None else manifest.order(order)
    for task in manifest.metadata["tasks"]:
        if task["name"] in tasks and (empty := [split for split in ("train", "test") if not task["rows"][split]]):
            raise CvbError(f"{task['name']} has no {empty[0]} questions. Leave it out with --order.")
    changes = {**({"features.detector": OWN} if has_own(manifest) else {}), **changes}
    setting = "scene" if "answer_scope" in manifest.columns() else "function"
    return presets.resolve("continual", preset, [setting, name, f"{name} {setting}"], changes, Settings), tasks


def train(method: str | type[Method], manifest: Manifest, record: Record, run: Path, skip_missing: bool) -> None:
    learner = (METHODS[record.method] if isinstance(method, str) else method)()
    settings = msgspec.convert(record.settings, Settings)
    learner.check(manifest, settings)
    features = prepare(manifest, settings.features, skip_missing)
    with open_run(run, record):
        trainer.train(learner, manifest, features, record.order, settings, record.seed, run)


def predict(
    run: Path,
    record: Record,
    manifest: Manifest,
    split: str,
    stage: int | None,
    changes: Mapping[str, Any],
    out: Path,
    skip_missing: bool,
) -> None:
    if changes:
        raise CvbError(f"--set changes how a few-shot model adapts, and {record.method} is none.")
    settings = msgspec.convert(record.settings, Settings)
    stage = stage or (1 if record.method == "offline" else len(record.order))
    features = prepare(manifest, settings.features, skip_missing)
    write_lines(out, trainer.predict(run, stage, manifest, features, split, settings))
