"""A continual run from end to end: its model and method, its settings and its checks, around the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark_builder import CvbError, Manifest
from reference_models import presets
from reference_models.continual import trainer
from reference_models.continual.answering import protocol, write_answers
from reference_models.continual.hooks import refuse_unknown_hooks
from reference_models.continual.methods import METHODS
from reference_models.continual.predicted_graphs import with_graphs_from
from reference_models.data.controls import SHUFFLED, image_shuffler
from reference_models.data.samples import Sample, SampleReader
from reference_models.devices.runtime import device, log
from reference_models.features import OWN, FeatureSettings, grid, has_own, siglip
from reference_models.interfaces.context import Context, build_model
from reference_models.interfaces.method import Method
from reference_models.interfaces.vqa_model import OPTIONAL, REQUIRED, VqaModel
from reference_models.models.siglip import SiglipHead
from reference_models.models.univqa.model import UniVQA
from reference_models.models.vlm import split_hub_name
from reference_models.models.vlm.model import Vlm
from reference_models.plugins.components import Component, Setup, find
from reference_models.runs.record import DEFAULT_MODEL, PREDICTIONS_FILE, Record
from reference_models.settings.continual import Memory, Training
from reference_models.settings.memory import memory_settings
from reference_models.settings.types import Settings, settings_type

__all__ = ["METHODS", "MODELS"]

MODELS: dict[str, type[VqaModel]] = {"univqa": UniVQA, "siglip": SiglipHead, "vlm": Vlm}
MIXED_PRECISION = True

_UNTRAINED = Component("untrained", Method, "", shipped=True)
# The second of each pair would overrule the first. A user who sets only the first means it to count.
OVERRULED_BY = {
    "training.updates": "training.epochs",
    "memory.share": "memory.samples",
    "replay.ratio": "replay.samples",
}


def set_up(method: str | type | None, model: str | type | None, manifest: Manifest) -> Setup:
    """Find the classes, and refuse a pair that does not fit. A `method` of None stands for no training."""
    name, implied = split_hub_name(model or DEFAULT_MODEL)
    needed = f"for answering questions, as {manifest.name} needs"
    learner = _UNTRAINED
    if method is not None:
        learner = find(method, Method, METHODS, f"{getattr(method, '__name__', method)!r} is no method {needed}")
    chosen = find(name, VqaModel, MODELS, f"{getattr(name, '__name__', name)!r} is no model {needed}")
    for member in REQUIRED if method is not None else ["generate"]:
        if not chosen.overrides(VqaModel, member):
            raise CvbError(f"{chosen.name} has no `{member}`. A model that is trained needs {', '.join(REQUIRED)}.")
    for member in learner.cls.needs:
        if not _offers(chosen.cls, member):
            fit = [name for name, cls in MODELS.items() if all(_offers(cls, one) for one in learner.cls.needs)]
            reason = f"{OPTIONAL[member]} (`{member}`)" if member in OPTIONAL else f"has `{member}`"
            remedy = f" Use --model {' or '.join(fit)}." if fit else ""
            raise CvbError(f"{learner.name} needs a model that {reason}, and {chosen.name} does not.{remedy}")
    sections = {"training": Training, "memory": Memory} | learner.sections("method") | chosen.sections("model")
    return Setup(learner, chosen, settings_type(sections), implied)


def _offers(model: type, member: str) -> bool:
    return getattr(model, member, None) not in (None, False, getattr(VqaModel, member, None))


def plan(
    setup: Setup,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    split: str,
    version_1: bool,
) -> tuple[Settings, list[str], list[str]]:
    """The settings, the names of those that are not the preset's, and the tasks in order."""
    assert setup.model is not None
    refuse_unknown_hooks(setup.method, setup.model)
    tasks, is_trained = list(manifest.tasks) if order is None else manifest.order(order), setup.method is not _UNTRAINED
    for task in manifest.metadata["tasks"]:
        empty = [name for name in (("train", split) if is_trained else [split]) if not task["rows"].get(name)]
        if task["name"] in tasks and empty:
            flag = "--order" if is_trained else "--tasks"
            raise CvbError(f"{task['name']} has no {empty[0]} questions. Leave it out with {flag}.")
    changes = _with_overruled(changes)
    if setup.model.cls.reads_regions and has_own(manifest):
        changes = {"features.detector": OWN} | changes
    if group := changes.get("training.novel_group"):
        changes["training.novel_group"] = _novel_group(str(group), manifest, tasks)

    columns, name = manifest.columns(), setup.method.name if version_1 else setup.method.parent
    setting = "scene" if "answer_scope" in columns else "vqacl" if "group" in columns else "function"
    conditions = [setting, name, f"{name} {setting}"]
    if "scene_graph" not in columns:
        conditions.append("no graphs")
    return _resolve(setup, preset, changes, version_1, conditions), sorted(changes), tasks


def _resolve(setup: Setup, preset: str, changes: Mapping[str, Any], version_1: bool, conditions: list[str]) -> Settings:
    assert setup.model is not None
    folders = [f"{presets.VERSION_1}/continual"] if version_1 else ["continual", *filter(None, [setup.model.parent])]
    layers = (layer for one in setup.components.values() for layer in one.default_settings())
    defaults = [_with_overruled(presets.canonical(layer, setup.settings_type)) for layer in layers]
    if not version_1:
        defaults, changes = list(map(_with_length, defaults)), _with_length(changes)
    first = presets.resolve(folders, preset, conditions, defaults, changes, setup.settings_type)
    conditions = conditions + _conditions_of(first, setup.method.name if version_1 else setup.method.parent)
    return presets.resolve(folders, preset, conditions, defaults, changes, setup.settings_type)


def _conditions_of(settings: Settings, method: str) -> list[str]:
    """The presets' tables `[when.X]` that hold the settings that depend on these."""
    values, conditions = dict(presets.dotted(presets.as_json(settings))), []
    if "penalty.importance" in values:
        conditions.append(f"{method} {values['penalty.importance']}")
    if values.get("model.fc7"):
        conditions.append("fc7")
    for name in ("model.text_encoder", "replay.language_model"):
        if name in values:
            conditions.append(f"{'pretrained' if values[name] else 'new'} {name.partition('.')[2]}")
    if (detector := values.get("features.detector", OWN)) not in (OWN, grid.NAME):
        conditions.append("siglip detector" if detector.startswith(siglip.PREFIX) else "detr detector")
    return conditions


def _with_length(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, and the settings that make epochs or a schedule count as given when `training.updates` is not."""
    sets_updates = "training.updates" in changes
    schedule = [name for name in ("warm_up", "decay_at") if f"training.{name}" in changes]
    implied: dict[str, Any] = {}
    if "training.epochs" in changes:
        implied["training.exact_epochs"] = not sets_updates
    if sets_updates or schedule:
        implied["training.unstretched"] = [] if sets_updates else schedule
    return implied | dict(changes)


def _with_overruled(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {other: 0 for key, other in OVERRULED_BY.items() if key in changes} | dict(changes)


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


def feature_settings(
    model: str | type | None, manifest: Manifest, preset: str, changes: Mapping[str, Any], own: bool
) -> FeatureSettings:
    """What `cvb features` extracts for a model."""
    setup = set_up(None, model, manifest)
    assert setup.model is not None
    if "features" not in setup.model.sections("model") or (own and not setup.model.cls.reads_regions):
        raise CvbError(f"{setup.model.name} reads no {'region features' if own else 'features, but the images'}.")
    changes = {**changes, **({"features.detector": OWN} if own else {})}
    return _resolve(setup, preset, changes, False, []).features.for_store()


def check(setup: Setup, manifest: Manifest, settings: Settings) -> None:
    setup.method.cls().check(manifest, settings)


def images_needed(record: Record, manifest: Manifest, split: str) -> list[str]:
    """The paths of the images that predicting on a split opens."""
    return [str(sample.image_path) for sample in _questions(record, SampleReader(manifest), split)[0]]


def train(setup: Setup, record: Record, context: Context, stage_zero: bool) -> None:
    assert setup.model is not None
    if setup.method.cls.pools_tasks:
        context.note(pools_tasks=True)
    context = _for_model(setup.model.cls, context, setup.method.cls.pools_tasks)
    trainer.train(setup.method.cls(), setup.model.cls, context, stage_zero)


def _for_model(model: type[VqaModel], context: Context, pools_tasks: bool) -> Context:
    """The context with the run's stages, and with predicted graphs that have learnt only from the first task."""
    context = replace(context, pools_tasks=pools_tasks)
    features = model._feature_settings(context.settings)
    if context.lookahead or features is None or not model.reads_graphs:
        return context
    reader = with_graphs_from(context.order[0], context.reader, features)

    def training_reader() -> SampleReader:
        own = context.training_reader()
        return reader if own is context.reader else own

    return replace(context, reader=reader, training_reader=training_reader)


def evaluate(setup: Setup, record: Record, context: Context) -> None:
    assert setup.model is not None
    if setup.model.shipped and setup.model.cls is not Vlm:
        log.warning(f"Untrained, {setup.model.name} answers at random. `cvb train offline` gives its upper bound.")
    if not (out := context.folder / PREDICTIONS_FILE).exists():
        predict(setup, record, context, record.split, None, False, out)


def prediction_settings(setup: Setup, record: Record, stage: int | None, changes: Mapping[str, Any]) -> Settings:
    """A stored run's settings with the `changes`, without the sections of a user's method that is not loaded."""
    if stage and record.method == _UNTRAINED.name:
        raise CvbError("--stage chooses a checkpoint, and a run of `cvb eval` has none.")
    known = {name: values for name, values in record.settings.items() if name in setup.settings_type.__struct_fields__}
    return presets.amend(known, changes, None, setup.settings_type, memory_settings(record.method))


def predict(
    setup: Setup, record: Record, context: Context, split: str, stage: int | None, shuffle_images: bool, out: Path
) -> None:
    assert setup.model is not None
    context = _for_model(setup.model.cls, context, _pools_tasks(setup, record, context.folder))
    samples, label = _questions(record, context.reader, split)
    label |= protocol(context)
    if record.method == _UNTRAINED.name:
        model = build_model(setup.model.cls, context).to(device())
        references = context.reader.read(split, _tasks_to_answer(record, context.manifest))
        model._expect_answers({answer for sample in references for answer in sample.answers})
        label["trained_on"] = []
    else:
        model = trainer.restore(setup.method.cls(), setup.model.cls, context, stage or context.stages)
        # The novel-composition test leaves out the first task, which a scorer would take to be the manifest's.
        is_reordered = [task for task in context.manifest.tasks if task in record.order] != record.order
        if protocol(context) and is_reordered and context.manifest.fingerprint == record.fingerprint:
            label["trained_on"] = record.order if context.pools_tasks else record.order[:stage]
    if shuffle_images:
        with_other_image = image_shuffler(sample for sample in samples if sample.image_path)
        samples = [with_other_image(sample) if sample.image_path else sample for sample in samples]
        label |= SHUFFLED
    write_answers(model, samples, context, label, out)


def _pools_tasks(setup: Setup, record: Record, run: Path) -> bool:
    """A user's method may not be loaded. If it pooled the tasks, the run notes so, or has finished with one stage."""
    if record.method == _UNTRAINED.name or setup.method.cls.pools_tasks or record.notes.get("pools_tasks"):
        return True
    return (run / PREDICTIONS_FILE).exists() and [folder.name for folder in run.glob("stage-*")] == ["stage-1"]


def _tasks_to_answer(record: Record, manifest: Manifest) -> list[str]:
    """The run's tasks. Another manifest, which a run is tested on for transfer, has its own."""
    return list(record.order) if manifest.fingerprint == record.fingerprint else list(manifest.tasks)


def _questions(record: Record, reader: SampleReader, split: str) -> tuple[list[Sample], dict[str, Any]]:
    """The samples to answer, and the keys by which their predictions say which part of the split they cover."""
    manifest, tasks = reader.manifest, _tasks_to_answer(record, reader.manifest)
    samples = reader.read(split, tasks, labelled=False)
    if not samples:
        raise CvbError(f"{manifest.name} has no {split} questions of {', '.join(tasks)}.")
    label: dict[str, Any] = {"scored_tasks": tasks} if len(tasks) < len(manifest.tasks) else {}
    if 0 < record.limit < len(samples):
        rows = manifest.table(split, tasks=tasks, columns=["task", "question_id"], limit=record.limit)
        chosen = set(zip(rows["task"], rows["question_id"], strict=True))
        return [one for one in samples if (one.task, one.question_id) in chosen], label | {"subset": True}
    return samples, label
