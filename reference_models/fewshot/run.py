"""The family of few-shot runs: the generator and settings, training, then the episodes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import memory_settings
from reference_models import presets
from reference_models.devices import processes
from reference_models.features import OWN, FeatureSettings, has_own
from reference_models.fewshot.episodes import repeatable_questions, train_and_val, write_questions
from reference_models.fewshot.generators.network import NetworkGenerator
from reference_models.fewshot.methods import METHODS
from reference_models.fewshot.settings import Adaptation, Episodes, Tasks
from reference_models.fewshot.training.maml import meta_train
from reference_models.interfaces.context import Context, build_model
from reference_models.interfaces.outputs import Repeatable
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.models.vlm import split_hub_name
from reference_models.plugins.components import Setup, find, name_of
from reference_models.runs.folder import write_losses
from reference_models.runs.suitability import require_validation
from reference_models.settings.types import Settings, settings_type
from reference_models.training.monitoring import monitor

MIXED_PRECISION = False

_TRAINING = "training"  # the folder of `fit`, within the run's


def set_up(method: str | type | None, model: str | type | None, manifest: Manifest) -> Setup:
    """Find the generator, and return it with the type of its settings.

    If `method` is None, `model` names the generator, which must then need no training.
    """
    model, implied = split_hub_name(model)
    choice: Any
    if method is None:
        choice = model
        role = "model"
        shipped = {name: cls for name, cls in METHODS.items() if cls.fit is QuestionGenerator.fit}
    else:
        choice = method
        role = "method"
        shipped = METHODS
    unknown_message = f"{name_of(choice)!r} is no {role} for asking questions, as {manifest.name} needs"
    generator = find(choice, QuestionGenerator, shipped, unknown_message)

    if method is None and generator.overrides(QuestionGenerator, "fit"):
        raise CvbError(f"{generator.name} has a `fit`, so it must be trained. Use `cvb train`.")
    if method is not None and model is not None and str(model).strip().lower() != generator.cls.built_on:
        raise CvbError(
            f"{generator.name} needs no --model: a few-shot method is its own model. "
            "Give a class of your own in the method's place, and a vision-language model to `cvb eval`."
        )
    if not generator.overrides(QuestionGenerator, "generate"):
        raise CvbError(f"{generator.name} has no `generate`.")
    takes_steps = generator.overrides(QuestionGenerator, "generate_after")
    sections = {"tasks": Tasks, "adaptation": Adaptation} if takes_steps else {"adaptation": Episodes}
    return Setup({"method": generator}, settings_type(sections | generator.sections("model")), implied)


def plan(
    setup: Setup,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    split: str,
) -> tuple[Settings, list[str], list[str]]:
    """Return the settings, the names of those that are not the preset's, and an empty task order."""
    if order is not None:
        raise CvbError(f"--order is for continual methods, as is --tasks. {setup.method.name} runs on whole episodes.")
    if split == "val":
        require_validation(manifest, None)
    settings, overrides = _settings_of_run(setup, manifest, preset, changes, split)
    if split == "val" and getattr(settings.adaptation, "selection", "") == "validation":
        raise CvbError(
            "adaptation.selection=validation chooses the number of steps on the validation episodes, so a score on "
            "those episodes would be too high. Set adaptation.selection=fixed, and try several adaptation.steps."
        )
    return settings, overrides, []


def _settings_of_run(
    setup: Setup, manifest: Manifest, preset: str, changes: Mapping[str, Any], split: str
) -> tuple[Settings, list[str]]:
    """Return a new run's settings, and the names of those that are not the preset's."""
    cls = setup.method.cls
    name = setup.method.parent
    first_episode = next(manifest.episodes(split))
    if "tasks" in setup.settings_type.__struct_fields__:
        ways = len(first_episode.tasks)
        shots = len(first_episode.support) // ways
        changes = {"tasks.ways": ways, "tasks.shots": shots, **changes}
    if not issubclass(cls, NetworkGenerator):
        return _resolve(setup, preset, changes, ["few-shot"]), sorted(changes)
    if has_own(manifest) and not cls.network_class.trains_backbone:
        changes = {"features.backbone": OWN, **changes}

    # Some of the preset's values depend on `model.given`, so that setting is resolved first.
    resolve = partial(_resolve, setup, preset, changes)
    side_information = resolve([name]).model.given
    if side_information not in cls.network_class.accepts:
        raise CvbError(f'{setup.method.name} takes only model.given = "{cls.network_class.accepts[0]}".')
    condition = f"meta {side_information}" if cls.trainer is meta_train else f"{name} {side_information}"
    return resolve([name, condition]), sorted(changes)


def _resolve(setup: Setup, preset: str, changes: Mapping[str, Any], conditions: list[str]) -> Settings:
    """Return the preset's settings with the changes. `conditions` name the preset's `when` tables that apply."""
    folder = setup.method.cls.preset_folder
    folders = [folder] if folder else []
    defaults = setup.method.default_settings()
    return presets.resolve(folders, preset, conditions, defaults, changes, setup.settings_type)


def feature_settings(
    model: str | type | None, manifest: Manifest, preset: str, changes: Mapping[str, Any], own: bool
) -> FeatureSettings:
    """Return the settings of the features that `cvb features` extracts for a generator, by default for FS-VQG."""
    methods_on_model = [name for name, cls in METHODS.items() if cls.built_on == model]
    method = methods_on_model[0] if methods_on_model else model
    setup = set_up(method or "meta-fsvqg", None, manifest)
    reads_features = "features" in setup.method.sections("model")
    if own:
        if not reads_features or not issubclass(setup.method.cls, NetworkGenerator):
            raise CvbError(f"{setup.method.name} reads no region features.")
        changes = {**changes, "features.backbone": OWN}
    elif not reads_features:
        raise CvbError(f"{setup.method.name} reads no features, but the images.")
    return _resolve(setup, preset, changes, [setup.method.parent]).features.for_store()


def check(setup: Setup, manifest: Manifest, settings: Settings) -> None:
    """Do nothing, because `plan` has checked everything."""


def images_needed(record: Record, manifest: Manifest, split: str) -> list[str] | None:
    """Return the paths of the images that predicting on a split opens.

    None stands for all images. It is returned for a run that may use validation episodes.
    """
    if "tasks" in record.settings:
        return None
    return manifest.table(split, columns=["image_path"])["image_path"].tolist()


def repeatable(setup: Setup, record: Record, context: Context) -> Repeatable | None:
    """Return some of the run's questions, to be repeated; or None if the run has not finished.

    A generator that loads nothing is fitted again, outside the run's folder.
    """
    file = context.folder / PREDICTIONS_FILE
    if not file.exists():
        return None
    generator = build_model(setup.method.cls, context)
    count = record.limit or context.settings.adaptation.episodes
    questions = repeatable_questions(generator, context, record.split, count, file)
    if not setup.method.overrides(QuestionGenerator, "fit") or generator.load(context.folder / _TRAINING):
        return questions

    def fit_and_write(attempt: int) -> list[str]:
        with TemporaryDirectory() as folder:
            unfitted = build_model(setup.method.cls, context)
            unfitted.fit(*train_and_val(context, record.split), Path(folder))
            return repeatable_questions(unfitted, context, record.split, count, file).write_again(attempt)

    return Repeatable(questions.stored, fit_and_write)


def run(setup: Setup, record: Record, context: Context, stage_zero: bool = False) -> None:
    """Fit the generator, if it has a `fit`, and write the run's predictions, unless the run has them already."""
    out = context.folder / PREDICTIONS_FILE
    if not out.exists():
        predict(setup, record, context, record.split, None, False, out)
        monitor().scores(1, [out], context.manifest, record.split)


def prediction_settings(setup: Setup, record: Record, stage: int | None, changes: Mapping[str, Any]) -> Settings:
    """Return the run's settings with the changes, which must lie in `adaptation` or only spare memory."""
    if stage is not None:
        raise CvbError(f"--stage is for continual methods, and {record.method} has none.")
    return presets.amend(record.settings, changes, "adaptation", setup.settings_type, memory_settings(record.method))


def predict(
    setup: Setup, record: Record, context: Context, split: str, stage: int | None, shuffle_images: bool, out: Path
) -> None:
    """Write the generator's questions for a split to `out`. A generator with a `fit` is first loaded, or fitted."""
    generator = build_model(setup.method.cls, context)
    folder = context.folder / _TRAINING
    with processes.main_first():
        if setup.method.overrides(QuestionGenerator, "fit") and not generator.load(folder):
            if not context.is_training and not (context.folder / PREDICTIONS_FILE).exists():
                raise CvbError(f"{context.folder} has not finished training. Run `cvb train` again.")
            folder.mkdir(exist_ok=True)
            with monitor().timing():
                generator.fit(*train_and_val(context, record.split), folder)
        if context.is_training and folder.exists():
            write_losses(context.folder)
    key: list[Any] = [context.manifest.fingerprint, split]
    key += [file.stat().st_mtime_ns for file in folder.glob("*.safetensors")]
    if out.parent.resolve() != context.folder.resolve():  # the work may outlast the run, and another take its folder
        key += [record.identity(), record.revisions, record.images]
    count = record.limit or context.settings.adaptation.episodes
    write_questions(generator, context, split, count, shuffle_images, key, out)
