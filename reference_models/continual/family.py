"""A continual run from end to end: its settings, its checks and its features, around the trainer."""

from collections.abc import Mapping, Sequence
from functools import partial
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

__all__ = ["METHODS", "Settings", "feature_settings", "plan", "predict", "train"]

# The second of each pair would overrule the first. A user who sets only the first means it to count.
_OVERRULED_BY = {
    "training.updates": "training.epochs",
    "memory.share": "memory.samples",
    "replay.ratio": "replay.samples",
}


def feature_settings(preset: str, changes: Mapping[str, Any], own: bool) -> FeatureSettings:
    changes = {**changes, **({"features.detector": OWN} if own else {})}
    return presets.resolve("continual", preset, [], changes, Settings).features


def plan(
    name: str,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    edition: str = "",
) -> tuple[Settings, list[str], list[str]]:
    """The settings, the names of those that are not the preset's, and the tasks in order."""
    tasks = list(manifest.tasks) if order is None else manifest.order(order)
    for task in manifest.metadata["tasks"]:
        if task["name"] in tasks and (empty := [split for split in ("train", "test") if not task["rows"][split]]):
            raise CvbError(f"{task['name']} has no {empty[0]} questions. Leave it out with --order.")
    changes = dict(presets.dotted(changes))
    changes = {other: 0 for key, other in _OVERRULED_BY.items() if key in changes} | changes
    changes = ({"features.detector": OWN} if has_own(manifest) else {}) | changes
    if group := changes.get("training.novel_group"):
        changes["training.novel_group"] = _novel_group(str(group), manifest, tasks)

    columns = manifest.columns()
    setting = "scene" if "answer_scope" in columns else "vqacl" if "group" in columns else "function"
    circumstances = [setting, name, f"{name} {setting}", *["no graphs"] * ("scene_graph" not in columns)]
    resolve = partial(presets.resolve, f"{edition}continual", preset, changes=changes, form=Settings)
    return resolve([*circumstances, f"{name} {resolve(circumstances).penalty.importance}"]), sorted(changes), tasks


def _novel_group(given: str, manifest: Manifest, tasks: Sequence[str]) -> str:
    """The group's name as the manifest spells it."""
    if "group" not in manifest.columns():
        raise CvbError(f"training.novel_group needs a manifest with groups, as VQACL's, and {manifest.name} has none.")
    rows = manifest.table("train", tasks=tasks, columns=["task", "group"])
    groups = {group.casefold(): group for group in sorted(rows["group"].dropna().unique())}
    if (group := groups.get(given.strip().casefold())) is None:
        raise CvbError(f"training.novel_group is {given!r}. Choose from {', '.join(groups.values())}.")
    if empty := sorted(set(tasks[1:]) - set(rows.loc[rows["group"] != group, "task"])):
        raise CvbError(f"Without {group}, {empty[0]} has no training questions. Leave it out with --order.")
    return group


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
    shuffle_images: bool,
) -> None:
    if changes:
        raise CvbError(f"--set changes how a few-shot model adapts, and {record.method} is none.")
    settings = msgspec.convert(record.settings, Settings)
    stage = stage or (1 if record.method == "offline" else len(record.order))
    features = prepare(manifest, settings.features, skip_missing)
    write_lines(out, trainer.predict(run, stage, manifest, features, split, settings, shuffle_images))
