"""`extract_features`, `train` and `predict`. A manifest's kind says which family of models serves it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from reference_models.continual import family as continual
from reference_models.continual.method import Method
from reference_models.features import prepare
from reference_models.fewshot import family as fewshot
from reference_models.json_files import write_json
from reference_models.runs import SCORES_FILE, Record, read_record

PathLike = str | os.PathLike[str]

_FAMILIES: dict[str, Any] = {"answering": continual, "asking": fewshot}


def extract_features(
    manifest: PathLike | cvb.Manifest,
    *,
    preset: str = "paper",
    settings: Mapping[str, Any] | None = None,
    own: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    cluster: cvb.Cluster | None = None,
) -> Path:
    """Extract a preset's features into the manifest's `features/`, or take them from the folder `own`."""
    manifest = cvb.load(manifest, sources=sources)
    chosen = _FAMILIES[manifest.kind].feature_settings(preset, settings or {}, own is not None)
    return prepare(manifest, chosen, skip_missing, None if own is None else Path(own).expanduser(), cluster).folder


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
    manifest, out = cvb.load(manifest, sources=sources), Path(out).expanduser()
    record = plan_run(method, manifest, preset, order, seed, label, settings or {})
    _FAMILIES[manifest.kind].train(method, manifest, record, out, skip_missing)
    result = cvb.score(out, manifest, split="test")
    write_json(out / SCORES_FILE, result.to_dict())
    return result


def predict(
    run: PathLike,
    *,
    manifest: PathLike | cvb.Manifest | None = None,
    split: str = "test",
    stage: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> Path:
    """Write a run's predictions for a split.

    For a continual run, `stage` chooses an earlier checkpoint. For a few-shot one, `settings` change `adaptation.*`.
    """
    run, changes = Path(run).expanduser(), settings or {}
    record = read_record(run)
    manifest = cvb.load(manifest or cvb.load(record.manifest, fingerprint=record.fingerprint), sources=sources)
    family = _FAMILIES[manifest.kind]
    if (family is continual) != bool(record.order):
        raise cvb.CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    parts = ["predictions", manifest.path.resolve().name, split, *filter(None, [stage]), *changes.values()]
    out = run / f"{'-'.join(map(str, parts))}.jsonl" if out is None else Path(out).expanduser()
    family.predict(run, record, manifest, split, stage, changes, out, skip_missing)
    return out


def plan_run(
    method: str | type[Method],
    manifest: cvb.Manifest,
    preset: str,
    order: str | Sequence[str] | None,
    seed: int,
    label: str | None,
    changes: Mapping[str, Any],
) -> Record:
    """Everything that can be checked without any work."""
    family, name = _FAMILIES[manifest.kind], method.lower() if isinstance(method, str) else method.__name__
    if not (name in family.METHODS if isinstance(method, str) else family is continual):
        choices = ", ".join(family.METHODS)
        raise cvb.CvbError(f"{name!r} is no method for {manifest.kind} questions, as {manifest.name} needs: {choices}.")
    settings, tasks = family.plan(name, manifest, preset, changes, order)
    return Record(
        label=label or " ".join([name, *(f"{key}={value}" for key, value in changes.items())]),
        manifest=str(manifest.path.resolve()),
        method=name,
        preset=preset,
        seed=seed,
        order=tasks,
        fingerprint=manifest.fingerprint,
        settings=msgspec.to_builtins(settings),
    )
