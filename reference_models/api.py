"""The public functions `extract_features`, `train` and `evaluate`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from benchmark_builder.core.cluster import Cluster
from reference_models.continual import run as continual
from reference_models.features import prepare
from reference_models.fewshot import run as fewshot
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.method import Method
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.models.served.server import server_at
from reference_models.planning import Request
from reference_models.registry import ServedModel
from reference_models.running import start_or_resume
from reference_models.training.dashboards import check_dashboards

PathLike = str | os.PathLike[str]


def extract_features(
    manifest: PathLike | cvb.Manifest,
    *,
    preset: str = "paper",
    settings: Mapping[str, Any] | None = None,
    own: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    cluster: Cluster | None = None,
    model: str | type[Answerer] | None = None,
) -> Path:
    """Extract a model's features into the manifest's `features/`, or take them from the folder `own`.

    Return the folder of the feature store.
    """
    manifest = cvb.load(manifest, sources=sources)
    settings_for = fewshot.feature_settings if manifest.kind == "asking" else continual.feature_settings
    feature_settings = settings_for(model, manifest, preset, settings or {}, own is not None)
    own_folder = None if own is None else Path(own).expanduser()
    return prepare(manifest, feature_settings, skip_missing, own_folder, cluster).folder


def train(
    method: str | type[Method] | type[QuestionGenerator],
    manifest: PathLike | cvb.Manifest,
    out: PathLike,
    *,
    model: str | type[VqaModel] | None = None,
    preset: str = "paper",
    order: str | Sequence[str] | None = None,
    split: str = "test",
    seed: int = 0,
    label: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    stage_zero: bool = False,
    log: str | Sequence[str] = (),
    accept_changed_code: bool = False,
    keep_duplicates: bool = False,
) -> cvb.Score:
    """Train a model by a method, leave the run in `out`, and return its score. Calling again resumes.

    `method` and `model` are each a shipped name, a class, or `file.py:Class` or `module:Class`. `model` may also be the
    name of a vision-language model on the hub, and is UniVQA by default. A few-shot method is its own model.

    The `order` "random" is drawn from the seed. `split` is "test", or "val" for a run that serves to choose settings.

    `stage_zero` also tests the model before training, which forward transfer needs. It can be added to a finished run.
    `log` names dashboards: `tensorboard`, `wandb` or both. `accept_changed_code` resumes a run although a class of
    your own has been edited since it began, and records that in the run.

    Unless the manifest's build has dealt with them, training leaves out the rows whose image is a test image, or a
    near-duplicate of one. A run on "val" does the same for the validation images. `keep_duplicates` keeps those rows,
    and marks the label.
    """
    manifest = cvb.load(manifest, sources=sources)
    if stage_zero and manifest.kind != "answering":
        raise cvb.CvbError(f"--stage-zero is for a sequence of tasks, and {manifest.name} has episodes.")
    request = Request(
        method,
        model,
        manifest,
        preset,
        order,
        seed,
        label,
        settings or {},
        split,
        accepts_changed_code=accept_changed_code,
        keeps_duplicates=keep_duplicates,
    )
    return start_or_resume(request, Path(out).expanduser(), skip_missing, stage_zero, check_dashboards(log))


def evaluate(
    model: str | type[Answerer] | type[QuestionGenerator],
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
    accept_changed_code: bool = False,
    api: str | None = None,
    parallel: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    skip_failed: int | None = None,
) -> cvb.Score:
    """Run a model without training it, leave the run in `out`, and return its score. Calling again resumes.

    `limit` is a number of questions, shared evenly among the `tasks`; or, on a few-shot manifest, of episodes.
    `accept_changed_code` is as for `train`.

    `api` is the URL of a server that speaks OpenAI's chat protocol, and `model` is then the name of a model there.
    `parallel` requests are sent at one time, by default 8. An attempt waits for `timeout` seconds, by default 300, and
    is repeated up to `retries` times, by default 8. Up to `skip_failed` questions whose requests still fail are left
    out of the score, by default none. A key comes from the environment variable `CVB_API_KEY`.
    """
    if limit is not None and limit < 1:
        raise cvb.CvbError(f"The limit must be 1 or more, and is {limit}.")
    server = server_at(api, parallel=parallel, timeout=timeout, retries=retries, skip_failed=skip_failed)
    chosen: str | type | ServedModel = model
    if server is not None:
        if not isinstance(model, str):
            raise cvb.CvbError("With `api`, the model is the name by which the server knows it, and not a class.")
        chosen = ServedModel(model, server)
    manifest = cvb.load(manifest, sources=sources)
    request = Request(
        None, chosen, manifest, preset, tasks, seed, label, settings or {}, split, limit or 0, accept_changed_code
    )
    return start_or_resume(request, Path(out).expanduser(), skip_missing)
