"""`extract_features`, `train` and `predict`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from reference_models import presets
from reference_models.continual import trainer
from reference_models.continual.method import Method
from reference_models.continual.methods import METHODS
from reference_models.continual.settings import Settings
from reference_models.features import OWN, has_own, prepare
from reference_models.runs import Record, open_run, read_record, write_json, write_lines
from reference_models.runtime import log

PathLike = str | os.PathLike[str]


def extract_features(
    manifest: PathLike | cvb.Manifest,
    *,
    preset: str = "paper",
    settings: Mapping[str, Any] | None = None,
    own: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> Path:
    """Extract a preset's features into the manifest's `features/`, or take them from the folder `own`."""
    manifest = _answering(manifest, sources)
    changes = {**(settings or {}), **({"features.detector": OWN} if own else {})}
    chosen = presets.resolve(preset, [], changes, Settings).features
    return prepare(manifest, chosen, skip_missing, None if own is None else Path(own)).folder


def train(
    method: str | type[Method],
    manifest: PathLike | cvb.Manifest,
    out: PathLike,
    *,
    preset: str = "paper",
    order: str | Sequence[str] | None = None,
    seed: int = 0,
    label: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> cvb.Score:
    """Train by a named method or your own, leave the run in `out`, and return its score. Calling again resumes."""
    if isinstance(method, str) and method.lower() not in METHODS:
        raise cvb.CvbError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    name, kind = (method.lower(), METHODS[method.lower()]) if isinstance(method, str) else (method.__name__, method)
    manifest, out, changes = _answering(manifest, sources), Path(out).expanduser(), dict(settings or {})
    tasks = list(manifest.tasks) if order is None else manifest.order(order)
    label = label or " ".join([name, *(f"{key}={value}" for key, value in changes.items())])
    if has_own(manifest) and "features.detector" not in changes:
        log.info("Using the features that `cvb features --from` brought in.")
        changes["features.detector"] = OWN
    setting = "scene" if "answer_scope" in manifest.columns() else "function"
    resolved = presets.resolve(preset, [setting, name, f"{name} {setting}"], changes, Settings)
    record = Record(
        label=label,
        manifest=str(manifest.path.resolve()),
        method=name,
        preset=preset,
        seed=seed,
        order=tasks,
        fingerprint=manifest.fingerprint,
        settings=msgspec.to_builtins(resolved),
    )
    learner = kind()
    trainer.check(learner, manifest, tasks, resolved)
    features = prepare(manifest, resolved.features, skip_missing)
    with open_run(out, record):
        trainer.train(learner, manifest, features, tasks, resolved, seed, out)
        result = cvb.score(out, manifest, split="test")
        write_json(out / "scores.json", result.to_dict())
    return result


def predict(
    run: PathLike,
    *,
    manifest: PathLike | cvb.Manifest | None = None,
    split: str = "test",
    stage: int | None = None,
    out: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> Path:
    """Write the answers of a run's last checkpoint, or of that after `stage` stages, to every question of a split."""
    run = Path(run).expanduser()
    record = read_record(run)
    manifest = _answering(record.manifest if manifest is None else manifest, sources)
    settings = msgspec.convert(record.settings, Settings)
    stage = stage or (1 if record.method == "offline" else len(record.order))
    answers = trainer.predict(run, stage, manifest, prepare(manifest, settings.features, skip_missing), split, settings)
    out = run / f"predictions-{manifest.path.resolve().name}-{split}-{stage}.jsonl" if out is None else Path(out)
    write_lines(out, answers)
    return out


def _answering(manifest: PathLike | cvb.Manifest, sources: PathLike | None) -> cvb.Manifest:
    manifest = cvb.load(manifest, sources=sources)
    if manifest.kind != "answering":
        raise cvb.CvbError(f"{manifest.name} is for question generation, and these models answer questions.")
    return manifest
