"""The base class of all models, and the context that a model is built from."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmark_builder import CvbError, Manifest
from reference_models.data.samples import Sample, SampleReader, migrated_sample
from reference_models.devices import processes
from reference_models.devices.runtime import log, seed_of
from reference_models.features import Features, FeatureSettings, prepare
from reference_models.features.missing_images import image_paths_of, refuse_unusable
from reference_models.plugins.components import Configurable
from reference_models.settings.types import Settings
from reference_models.storage.json_files import read_json, write_json

T = TypeVar("T")
M = TypeVar("M", bound="Model")


@dataclass(frozen=True)
class Context:
    """A context is a run as its model sees it. A model is built again whenever the run resumes or predicts."""

    reader: SampleReader  # of the manifest in use
    settings: Settings  # every section
    order: Sequence[str]  # the tasks; none in a few-shot run
    folder: Path
    seed: int
    training_reader: Callable[[], SampleReader] = field(repr=False)  # of the manifest that the run was trained on
    note: Callable[..., None] = field(default=lambda **notes: None, repr=False)  # adds its arguments to `run.json`
    is_training: bool = True  # False when a checkpoint is about to be loaded
    notes: Mapping[str, Any] = field(default_factory=dict, repr=False)  # those in `run.json` when the command began
    marks: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for each prediction, as `skipped_images`
    inputs_digest: str = field(default="", repr=False)  # of the images and pretrained weights
    pools_tasks: bool = False  # whether the run has one stage, with all the tasks of its order
    split: str = "test"  # that the run is scored on

    @property
    def manifest(self) -> Manifest:
        return self.reader.manifest

    @property
    def features(self) -> Features:
        """Return the feature store. Only a model with a section `features` has a store."""
        if self.reader.features is None:
            raise AttributeError("This model has no feature store. Its samples' `image()` gives the images.")
        return self.reader.features

    @property
    def stages(self) -> int:
        """Return the number of stages that the run trains in."""
        if self.pools_tasks or not self.order:
            return 1
        return len(self.order)

    @property
    def lookahead(self) -> bool:
        """Return whether `samples` has every training row, as in a few-shot run or with `training.lookahead`."""
        return not self.order or self.settings.training.lookahead

    @cached_property
    def samples(self) -> list[Sample]:
        """Return the training samples of the first stage, for example to build a vocabulary from.

        A `VqaModel` gets the samples of the later stages in `extend_vocabulary`.
        """
        if self.lookahead:
            return self._training_rows
        tasks = self.order if self.pools_tasks else self.order[:1]
        return [sample for task in tasks for sample in self.samples_by_task[task]]

    @cached_property
    def samples_by_task(self) -> dict[str, list[Sample]]:
        """Return the training samples of each task of the order. Only the first task keeps the novel group."""
        novel_group = self.settings.training.novel_group
        first_task = self.order[0]
        allowed = self._training_rows
        if novel_group:
            allowed = [sample for sample in allowed if sample.group != novel_group or sample.task == first_task]
        samples_by_task: dict[str, list[Sample]] = {}
        for task in self.order:
            samples_by_task[task] = [sample for sample in allowed if sample.task == task]
        return samples_by_task

    @cached_property
    def _training_rows(self) -> list[Sample]:
        return self.training_reader().read_for_training("train")

    def stored(self, name: str, kind: type[T], make: Callable[[], T]) -> T:
        """Return the content of a JSON file in the run's folder. A missing file is first written from `make()`."""
        if not (self.folder / name).exists():
            write_json(self.folder / name, make())
        return read_json(self.folder / name, kind, migrated_sample)


class Model(Configurable):
    """This is the base class of the models of both families, continual and few-shot."""

    def __init__(self, settings: Any, context: Context) -> None:
        """`settings` is an instance of the class's own `Settings`, or None if it declares none."""
        super().__init__()

    @classmethod
    def build(cls: type[M], settings: Any, context: Context) -> M:
        """Make the untrained model. torch has been seeded, so the same run always gets the same one."""
        try:
            inspect.signature(cls.__init__).bind(cls, settings, context)
        except TypeError:
            raise CvbError(
                f"cvb builds {cls.__name__} with two arguments, so it needs `def __init__(self, settings, context)`. "
                "Begin that method with `super().__init__(settings, context)`."
            ) from None
        return cls(settings, context)

    @classmethod
    def feature_settings(cls, settings: Settings) -> FeatureSettings | None:
        """Return the settings of the features to extract, or None if the model opens the images itself."""
        if not hasattr(settings, "features"):
            return None
        return settings.features.for_store()


def build_model(cls: type[M], context: Context) -> M:
    """Seed torch, and build the model. The first process builds before the others, since building may write files."""
    with processes.main_first():
        torch.manual_seed(seed_of(context.seed, "model"))
        return cls.build(getattr(context.settings, "model", None), context)


def open_images(
    cls: type[Model], settings: Settings, manifest: Manifest, skip_missing: bool, needed: Iterable[str] | None = None
) -> SampleReader:
    """Return a reader of the manifest's samples, after extracting the model's features.

    For a model without features, check instead that the `needed` images (by default, all) can be opened.
    """
    feature_settings = cls.feature_settings(settings)
    if feature_settings is not None:
        with processes.main_first():
            return SampleReader(manifest, prepare(manifest, feature_settings, skip_missing))
    listed = image_paths_of(manifest) if needed is None else list(dict.fromkeys(needed))
    paths = [path for path in listed if isinstance(path, str) and path]  # a row may be only text
    if listed and not paths:
        raise CvbError(
            f"None of these rows of {manifest.name} has an image. Import them with --column image_path=NAME."
        )
    if not skip_missing:
        manifest.images.require(paths, can_skip=True)
    unusable = manifest.unusable_images(paths)
    refuse_unusable(manifest, unusable, skip_missing and len(unusable) < len(paths))
    if unusable:
        log.warning(f"{len(unusable):,} images are taken as black, such as {unusable[0]}.")
    return SampleReader(manifest, unusable=frozenset(unusable))
