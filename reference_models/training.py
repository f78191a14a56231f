"""`extract_features`, `train` and `predict`. A manifest's kind says which family of models serves it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from reference_models.continual import family as continual
from reference_models.continual.method import Method
from reference_models.features import prepare
from reference_models.json_files import write_json
from reference_models.planning import FAMILIES, Request
from reference_models.runs import RUN_FILE, SCORES_FILE, read_record

PathLike = str | os.PathLike[str]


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
    chosen = FAMILIES[manifest.kind].feature_settings(preset, settings or {}, own is not None)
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
    request = Request(method, manifest, preset, order, seed, label, settings or {})
    record = request.resuming(out) if (out / RUN_FILE).exists() else request.record
    FAMILIES[manifest.kind].train(method, manifest, record, out, skip_missing)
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
    shuffle_images: bool = False,
) -> Path:
    """Write a run's predictions for a split.

    For a continual run, `stage` chooses an earlier checkpoint. For a few-shot one, `settings` change `adaptation.*`.
    `shuffle_images` gives each question another image, as a control: a model that uses its images then scores lower.
    """
    run, changes = Path(run).expanduser(), settings or {}
    record = read_record(run)
    manifest = cvb.load(manifest or cvb.load(record.manifest, fingerprint=record.fingerprint), sources=sources)
    family = FAMILIES[manifest.kind]
    if (family is continual) != bool(record.order):
        raise cvb.CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    parts = ["predictions", manifest.path.resolve().name, split, *filter(None, [stage]), *changes.values()]
    parts += ["shuffled"] * shuffle_images
    out = run / f"{'-'.join(map(str, parts))}.jsonl" if out is None else Path(out).expanduser()
    family.predict(run, record, manifest, split, stage, changes, out, skip_missing, shuffle_images)
    return out
