"""`extract_features`, `train`, `evaluate` and `predict`. A manifest's kind says which family of models serves it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from reference_models import presets
from reference_models.data.samples import SampleReader
from reference_models.devices import processes
from reference_models.devices.out_of_memory import explained
from reference_models.devices.runtime import attention_backends, environment
from reference_models.features import prepare
from reference_models.interfaces.context import Context, open_images
from reference_models.interfaces.method import Method
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.planning import FAMILIES, Request, stored_setup
from reference_models.plugins.components import Setup, is_reference
from reference_models.runs.inputs import (
    inputs_of,
    marks_of_predictions,
    other_images,
    require_same_features,
    require_same_weights,
    with_inputs,
)
from reference_models.runs.overlap import refuse_overlap
from reference_models.runs.record import PREDICTIONS_FILE, Record, has_begun, open_run, read_record, write_scores
from reference_models.settings.memory import remedy, without_memory_settings
from reference_models.settings.types import Settings
from reference_models.storage import hub
from reference_models.training.dashboards import DASHBOARDS, check_dashboards
from reference_models.training.monitoring import Monitor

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
    model: str | type[VqaModel] | None = None,
) -> Path:
    """Extract a model's features into the manifest's `features/`, or take them from the folder `own`.

    Returns the store's folder.
    """
    manifest = cvb.load(manifest, sources=sources)
    chosen = FAMILIES[manifest.kind].feature_settings(model, manifest, preset, settings or {}, own is not None)
    return prepare(manifest, chosen, skip_missing, None if own is None else Path(own).expanduser(), cluster).folder


def train(
    method: str | type[Method] | type[QuestionGenerator],
    manifest: PathLike | cvb.Manifest,
    out: PathLike,
    *,
    model: str | type[VqaModel] | None = None,
    preset: str = "paper",
    order: str | Sequence[str] | None = None,
    seed: int = 0,
    label: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    stage_zero: bool = False,
    log: str | Sequence[str] = (),
) -> cvb.Score:
    """Train a model by a method, leave the run in `out`, and return its test score. Calling again resumes.

    `method` and `model` are each a shipped name, a class, or `file.py:Class` or `module:Class`. `model` may also be the
    name of a vision-language model on the hub, and is UniVQA by default. A few-shot method is its own model.

    `stage_zero` also tests the model before training, which forward transfer needs. It can be added to a finished run.
    `log` names dashboards: `tensorboard`, `wandb` or both.
    """
    manifest = cvb.load(manifest, sources=sources)
    if stage_zero and manifest.kind != "answering":
        raise cvb.CvbError(f"--stage-zero is for a sequence of tasks, and {manifest.name} has episodes.")
    request = Request(method, model, manifest, preset, order, seed, label, settings or {})
    return _run(request, out, skip_missing, stage_zero, check_dashboards(log))


def evaluate(
    model: str | type[VqaModel] | type[QuestionGenerator],
    manifest: PathLike | cvb.Manifest,
    out: PathLike,
    *,
    preset: str = "paper",
    split: str = "test",
    limit: int | None = None,
    tasks: str | Sequence[str] | None = None,
    seed: int = 0,
    label: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> cvb.Score:
    """Run a model without training it, leave the run in `out`, and return its score. Calling again resumes.

    `limit` is a number of questions, shared evenly among the `tasks`; or, on a few-shot manifest, of episodes.
    """
    if limit is not None and limit < 1:
        raise cvb.CvbError(f"The limit must be 1 or more, and is {limit}.")
    manifest = cvb.load(manifest, sources=sources)
    request = Request(None, model, manifest, preset, tasks, seed, label, settings or {}, split, limit or 0)
    return _run(request, out, skip_missing)


@attention_backends()
def predict(
    run: PathLike,
    *,
    manifest: PathLike | cvb.Manifest | None = None,
    split: str | None = None,
    stage: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    shuffle_images: bool = False,
    model: str | type[VqaModel] | type[QuestionGenerator] | None = None,
    method: str | type[Method] | type[QuestionGenerator] | None = None,
    allow_overlap: bool = False,
) -> Path:
    """Write a run's predictions for a split, by default the run's own, and return the file's path.

    For a continual run, `stage` chooses an earlier checkpoint. For a few-shot one, `settings` change `adaptation.*`.
    For any run, they may change the settings that only spare memory, such as `training.eval_batch_size`.
    `shuffle_images` gives each question another image, as a control: a model that uses its images then scores lower.
    `model` and `method` name the run's classes of your own, unless this process or a plug-in has them already.
    Another `manifest` that asks the run's training questions is refused, unless `allow_overlap` is set.
    """
    run = Path(run).expanduser()
    record = read_record(run)
    split = split or record.split
    own_manifest = cache(lambda: cvb.load(record.manifest, fingerprint=record.fingerprint, sources=sources))
    manifest = cvb.load(manifest or own_manifest(), sources=sources)
    is_own_manifest = manifest.fingerprint == record.fingerprint
    family, setup = FAMILIES[manifest.kind], stored_setup(run, record, manifest, {"method": method, "model": model})
    changes = presets.canonical(settings or {}, setup.settings_type)
    chosen = family.prediction_settings(setup, record, stage, changes)
    default = run / _predictions_name(record, manifest, split, stage, changes, shuffle_images)
    out = default if out is None else Path(out).expanduser()
    is_default = out.resolve() == default.resolve()
    if not is_default:
        _check_predictions_file(out, manifest, [model, method])
    require_same_weights(run, record)
    needed = family.images_needed(record, manifest, split)
    if not is_own_manifest and not allow_overlap and split != "train" and _is_trained(setup, record):
        refuse_overlap(_training_manifest(record), record.order, manifest, split, needed)

    with hub.pinned(dict(record.revisions), run=run), _explained_lack_of_memory("predicting", record, chosen):
        reader = open_images((setup.model or setup.method).cls, chosen, manifest, skip_missing, needed)
        inputs = inputs_of(reader, record, split, needed)
        require_same_features(run, record, inputs)
        changed = other_images(record, inputs) if is_own_manifest else []
        if changed and is_default:  # reports take the files with such names for the run's own
            raise cvb.CvbError(
                f"The {' and '.join(changed)} images are not those that the run in {run} was made on. "
                "Restore them, or name a file for the predictions on these images with --out."
            )

        def training_reader() -> SampleReader:
            return reader if is_own_manifest else SampleReader(own_manifest())

        context = Context(
            reader,
            chosen,
            record.order,
            run,
            record.seed,
            training_reader,
            is_training=False,
            notes=record.notes,
            marks=marks_of_predictions(record, inputs, is_own_manifest and split in record.images and not changed),
            inputs_digest=inputs.digest,
        )
        family.predict(setup, record, context, split, stage, shuffle_images, out)
    return out


def _check_predictions_file(out: Path, manifest: cvb.Manifest, classes: Sequence[object]) -> None:
    """Refuse an `out` that is a folder, a file of any manifest or run, or the file of one of the user's `classes`."""
    files = [str(one).rpartition(":")[0] for one in classes if is_reference(one)]
    cvb.check_output(out, [manifest.path, *files])
    if out.is_dir():
        raise cvb.CvbError(f"{out} is a folder. Name a file with --out.")


def _is_trained(setup: Setup, record: Record) -> bool:
    """Whether a run has learnt from training rows, as a run of `cvb eval` has not."""
    if setup.model is None:
        return setup.method.overrides(QuestionGenerator, "fit")
    return record.method != "untrained" or "method" in record.code


def _training_manifest(record: Record) -> cvb.Manifest:
    """The run's own manifest with its own images, whichever --sources another manifest has."""
    try:
        return cvb.load(record.manifest, fingerprint=record.fingerprint)
    except cvb.CvbError:
        raise cvb.CvbError(
            f"The manifest that the run was trained on is no longer at {record.manifest}, so cvb cannot tell whether "
            "this one asks the training questions. Put it there or under manifests/, or pass --allow-overlap."
        ) from None


@attention_backends()
def _run(
    request: Request, out: PathLike, skip_missing: bool, stage_zero: bool = False, dashboards: Sequence[str] = ()
) -> cvb.Score:
    """Start or resume the run that `train` or `evaluate` asks for, and score it."""
    out, setup, manifest = Path(out).expanduser(), request.setup, request.manifest
    cvb.check_output(out)
    record = request.resuming(out) if has_begun(out) else request.record
    family = FAMILIES[manifest.kind]
    settings = msgspec.convert(presets.completed(record.settings, setup.settings_type), setup.settings_type)
    family.check(setup, manifest, settings)
    require_same_weights(out, record)
    needed = family.images_needed(record, manifest, record.split) if request.method is None else None
    with hub.pinned(dict(record.revisions)):  # a store that has been deleted is made again as it was
        reader = open_images((setup.model or setup.method).cls, settings, manifest, skip_missing, needed)
    record = with_inputs(out, record, inputs_of(reader, record, record.split, needed))
    marks = {"skipped_images": record.skipped_images} if record.skipped_images else {}
    activity = "evaluating" if request.method is None else "training"
    with (
        _recording(out, record, family.MIXED_PRECISION, dashboards) as note,
        _explained_lack_of_memory(activity, record, settings),
    ):
        context = Context(
            reader, settings, record.order, out, record.seed, lambda: reader, note, notes=record.notes, marks=marks
        )
        if request.method is None:
            family.evaluate(setup, record, context)
        else:
            family.train(setup, record, context, stage_zero)
        processes.wait()
        if processes.rank():
            return cvb.score(out, manifest, split=record.split)
        return write_scores(out, manifest, record.split)


def _explained_lack_of_memory(activity: str, record: Record, settings: Settings) -> AbstractContextManager[None]:
    """A context in which running out of memory is a `CvbError` that names those of the `settings` that may help."""
    values = dict(presets.dotted(presets.as_json(settings)))
    return explained(activity, remedy(values, record.method, is_training=activity == "training"))


@contextmanager
def _recording(out: Path, record: Record, mixed: bool, dashboards: Sequence[str]) -> Iterator[Callable[..., None]]:
    """Open the run, and keep its environment, hub revisions and cost in `run.json`. Yields `Context.note`."""
    revisions, notes = dict(record.revisions), dict(record.notes)
    with ExitStack() as stack:
        update: Callable[..., None]
        with processes.main_first():
            update = (lambda **fields: None) if processes.rank() else stack.enter_context(open_run(out, record))
        if not (out / PREDICTIONS_FILE).exists():
            update(environment=environment(mixed))
        stack.enter_context(hub.pinned(revisions, lambda: update(revisions=revisions), out))
        if not processes.rank():
            opened = [DASHBOARDS[name](out, record) for name in dashboards]
            stack.enter_context(Monitor(record.cost or None, lambda cost: update(cost=cost), opened).active())

        def note(**more: Any) -> None:
            notes.update(more)
            update(notes=notes)

        yield note


def _predictions_name(
    record: Record, manifest: cvb.Manifest, split: str, stage: int | None, changes: Mapping[str, Any], shuffled: bool
) -> str:
    """A file name that differs whenever the predictions may, by more than rounding."""
    deciding = without_memory_settings(changes, record.method)
    changes = {key: value for key, value in changes.items() if key in deciding or key == "adaptation.at_once"}
    parts = ["predictions", manifest.path.resolve().name]
    if manifest.fingerprint != record.fingerprint:
        parts.append(manifest.fingerprint[:8])
    parts.append(split)
    if stage:
        parts.append(str(stage))
    parts += [f"{key.split('.')[-1]}={changes[key]}" for key in sorted(changes)]
    if shuffled:
        parts.append("shuffled")
    return re.sub(r"[/\\:]", "_", "-".join(parts)) + ".jsonl"
