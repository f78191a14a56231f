"""The settings of a run of a VQA model, from the presets, the classes' defaults and the user's changes."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.settings import dotted
from reference_models import presets
from reference_models.features import OWN, FeatureSettings, grid, has_own, siglip
from reference_models.plugins.components import Component, Setup
from reference_models.settings.continual import Memory, Training
from reference_models.settings.types import Settings, settings_type

# The second of each pair would overrule the first. A user who sets only the first means it to count.
OVERRULED_BY = {
    "training.steps": "training.epochs",
    "memory.share": "memory.samples",
    "replay.ratio": "replay.samples",
}


def settings_type_of(model: Component, method: Component | None = None) -> type[Settings]:
    """Return the type of the settings of a run with this model, and with this method if the run has one."""
    sections: dict[str, type] = {"training": Training, "memory": Memory}
    if method is not None:
        sections |= method.sections("method")
    return settings_type(sections | model.sections("model"))


def settings_of_run(
    setup: Setup, manifest: Manifest, preset: str, changes: Mapping[str, Any], tasks: Sequence[str]
) -> tuple[Settings, list[str]]:
    """Return the settings of a new run on these tasks, and the names of the settings that are not the preset's."""
    changes = _with_overruled(changes)
    if setup.model_class.reads_regions and has_own(manifest):
        changes = {"features.detector": OWN} | changes
    group = changes.get("training.novel_group")
    if group:
        changes["training.novel_group"] = _novel_group(str(group), manifest, tasks)
    conditions = _conditions_of_manifest(manifest, _shipped_method(setup))
    settings = _resolve(setup, preset, changes, conditions)
    _refuse_idle_changes(settings.training, changes, manifest)
    return settings, sorted(changes)


def _refuse_idle_changes(training: Training, changes: Mapping[str, Any], manifest: Manifest) -> None:
    """Raise a `CvbError` for a change to the schedule that would have no effect."""
    if training.schedule == "cosine" and training.decay_at and "training.decay_at" in changes:
        raise CvbError("A cosine schedule has no training.decay_at. Leave that out, or set training.schedule=step.")
    if "training.longer_tasks" in changes:
        for task, _ in training.longer_tasks:
            if task not in manifest.tasks:
                raise CvbError(f"training.longer_tasks names {task!r}. Choose from {', '.join(manifest.tasks)}.")


def settings_of_features(setup: Setup, preset: str, changes: Mapping[str, Any], own: bool) -> FeatureSettings:
    """Return the settings of the model's feature store. `own` says whether the user brings region features."""
    model = setup.components["model"]
    has_features = "features" in model.sections("model")
    if own:
        if not has_features or not model.cls.reads_regions:
            raise CvbError(f"{model.name} reads no region features.")
        changes = {**changes, "features.detector": OWN}
    elif not has_features:
        raise CvbError(f"{model.name} reads no features, but the images.")
    return _resolve(setup, preset, changes, []).features.for_store()


def _shipped_method(setup: Setup) -> str:
    """Return the name of the shipped method whose presets apply, or "" if the run has no method."""
    return setup.method.parent if "method" in setup.components else ""


def _conditions_of_manifest(manifest: Manifest, method: str) -> list[str]:
    """Return the X of each table `[when.X]` of the presets that applies to this manifest and method."""
    conditions = [manifest.protocol, method, f"{method} {manifest.protocol}"]
    if "scene_graph" not in manifest.columns():
        conditions.append("no graphs")
    return conditions


def _resolve(setup: Setup, preset: str, changes: Mapping[str, Any], conditions: list[str]) -> Settings:
    """Return the settings that the preset, the classes' defaults and the changes give together.

    The preset is resolved twice, because some of its conditions depend on the settings themselves.
    """
    model = setup.components["model"]
    folders = ["continual"]
    if model.parent:
        folders.append(model.parent)
    defaults: list[dict[str, Any]] = []
    if "method" not in setup.components and not model.shipped and not changes.get("training.novel_group"):
        defaults.append({"training.lookahead": True})  # an evaluation has no later tasks to hide from a user's model
    for component in setup.components.values():
        for layer in component.default_settings():
            defaults.append(_with_length(_with_overruled(layer)))
    changes = _with_length(changes)
    draft = presets.resolve(folders, preset, conditions, defaults, changes, setup.settings_type)
    conditions = conditions + _conditions_of(draft, _shipped_method(setup))
    return presets.resolve(folders, preset, conditions, defaults, changes, setup.settings_type)


def _conditions_of(settings: Settings, method: str) -> list[str]:
    """Return the X of each table `[when.X]` of the presets that applies because of these settings."""
    values = dict(dotted(presets.as_json(settings)))
    conditions: list[str] = []
    if "penalty.importance" in values:
        conditions.append(f"{method} {values['penalty.importance']}")
    if values.get("model.fc7"):
        conditions.append("fc7")
    for name in ("model.text_encoder", "replay.language_model"):
        if name in values:
            origin = "pretrained" if values[name] else "new"
            _, _, network = name.partition(".")
            conditions.append(f"{origin} {network}")
    detector = values.get("features.detector", OWN)
    if detector not in (OWN, grid.NAME):
        conditions.append("siglip detector" if detector.startswith(siglip.PREFIX) else "detr detector")
    return conditions


def _with_length(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes, with the settings that they imply for the length of training.

    Changed epochs or a changed schedule count exactly as given, unless `training.steps` is changed too.
    """
    sets_steps = "training.steps" in changes
    schedule = [name for name in ("warm_up", "decay_at") if f"training.{name}" in changes]
    implied: dict[str, Any] = {}
    if "training.epochs" in changes:
        implied["training.exact_epochs"] = not sets_steps
    if sets_steps or schedule:
        implied["training.unstretched"] = [] if sets_steps else schedule
    return implied | dict(changes)


def _with_overruled(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes, with 0 for each unchanged setting that would overrule a changed one."""
    overruling = [OVERRULED_BY[name] for name in changes if name in OVERRULED_BY]
    # The user's own settings come first, so that an error names one of those.
    return dict(changes) | {name: 0 for name in overruling if name not in changes}


def _novel_group(name: str, manifest: Manifest, tasks: Sequence[str]) -> str:
    """Return the group's name as the manifest spells it. Refuse a group that cannot be held out of these tasks."""
    if "group" not in manifest.columns():
        raise CvbError(f"training.novel_group needs a manifest with groups, as VQACL's, and {manifest.name} has none.")
    rows = manifest.table("train", tasks=tasks, columns=["task", "group"])
    spellings = {spelling.casefold(): spelling for spelling in sorted(rows["group"].dropna().unique())}
    group = spellings.get(name.strip().casefold())
    if group is None:
        choices = ", ".join(spellings.values())
        raise CvbError(f"training.novel_group is {name!r}. Choose from {choices}.")
    tasks_with_other_groups = set(rows.loc[rows["group"] != group, "task"])
    empty_tasks = sorted(set(tasks[1:]) - tasks_with_other_groups)
    if empty_tasks:
        raise CvbError(f"Without {group}, {empty_tasks[0]} has no training questions. Leave it out with --order.")
    return group
