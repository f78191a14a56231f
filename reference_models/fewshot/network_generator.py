"""The few-shot paper's models as question generators: a network, trained and then tuned on each episode's support."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

import torch
from msgspec.structs import replace

from benchmark_builder import CvbError
from reference_models import config_types, gpu
from reference_models.checkpoints import load_tensors, load_weights
from reference_models.context import Context
from reference_models.features import FeatureSettings, siglip
from reference_models.features.backbone import Backbone
from reference_models.fewshot import settings as sections
from reference_models.fewshot.adaptation import adapt_and_decode
from reference_models.fewshot.at_once import chosen_at_once
from reference_models.fewshot.examples import Examples, ImageLoader
from reference_models.fewshot.generator import QuestionGenerator
from reference_models.fewshot.maml import meta_train, tasks_that_fit
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.vocabulary import Vocabularies
from reference_models.json_files import read_json
from reference_models.monitoring import monitor
from reference_models.runs import VOCABULARY_FILE
from reference_models.runtime import device, seed_of
from reference_models.samples import Sample

Trainer = Callable[[VqgNetwork, Examples, Examples, config_types.Settings, int, Path], None]

_WEIGHTS = "model.safetensors"
_IMAGES_KEPT = 4096  # as pixels, for a network that trains its backbone


class NetworkGenerator(QuestionGenerator):
    """A subclass names a network and its trainer."""

    network_class: ClassVar[type[VqgNetwork]]
    trainer: ClassVar[Trainer]

    Settings = sections.NetworkSettings
    _presets = "fewshot"
    _sections: ClassVar = {"features": sections.FeatureMaps, "meta": sections.Meta, "pretraining": sections.Pretraining}

    network: VqgNetwork  # made by `fit` or `load`

    def __init__(self, settings: sections.NetworkSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._images, self._encoder = self._image_loader()

    @classmethod
    def _feature_settings(cls, settings: config_types.Settings) -> FeatureSettings | None:
        return None if cls.network_class.trains_backbone else super()._feature_settings(settings)

    def fit(self, train: Sequence[Sample], val: Sequence[Sample], folder: Path) -> None:
        context = self._context
        self._build(context.stored(VOCABULARY_FILE, Vocabularies, lambda: self._vocabularies_of(train)))
        monitor().trains(self.network)
        training = self._examples(train)
        settings = context.settings
        seed = seed_of(context.seed, "training")
        with gpu.tf32():
            if type(self).trainer is meta_train:
                at_once = chosen_at_once(context, "meta", partial(tasks_that_fit, self.network, training, settings))
                settings = replace(settings, meta=replace(settings.meta, at_once=at_once))
            type(self).trainer(self.network, training, self._examples(val), settings, seed, folder / _WEIGHTS)

    def load(self, folder: Path) -> bool:
        if not (folder / _WEIGHTS).exists():
            return False
        self._build(read_json(self._context.folder / VOCABULARY_FILE, Vocabularies))
        load_weights(self.network, load_tensors(folder / _WEIGHTS)[0])
        return True

    def generate(self, support: Sequence[Sample], query: Sequence[Sample], seed: int) -> list[str]:
        return next(self.generate_after([self._context.settings.adaptation.steps], support, query, seed))

    def generate_after(
        self, steps: Sequence[int], support: Sequence[Sample], query: Sequence[Sample], seed: int
    ) -> Iterator[list[str]]:
        """A copy of the network takes Adam steps on the whole support, and then decodes by beam search."""
        return (questions for [questions] in self.generate_together(steps, [support], [query], seed))

    def generate_together(
        self, steps: Sequence[int], supports: Sequence[Sequence[Sample]], queries: Sequence[Sequence[Sample]], seed: int
    ) -> Iterator[list[list[str]]]:
        """As `generate_after`, for several episodes whose supports are of one size. `seed` is the first one's."""
        adaptation, run_seed, size = self._context.settings.adaptation, self._context.seed, len(supports[0])
        examples = self._examples([one for support in supports for one in support])
        stacked = examples.stacked([range(start, start + size) for start in range(0, len(examples), size)])
        loaders, seed_at = (
            [self._examples(query).batch for query in queries],
            partial(seed_of, run_seed, seed - run_seed),
        )
        with gpu.tf32():
            found = list(
                adapt_and_decode(self.network, stacked, loaders, adaptation, steps, self._settings.length, seed_at)
            )
        return ([list(map(self._vocabularies.question_words.text, ids.tolist())) for ids in its] for its in found)

    def episodes_at_once(self, support: Sequence[Sample], query: Sequence[Sample]) -> int:
        """How many episodes like this one to adapt together. With a backbone to train, one fills a GPU."""

        def trial(count: int) -> None:
            self.generate_together([2], [support] * count, [query] * count, self._context.seed)

        if self.network.trains_backbone:
            return 1
        return chosen_at_once(self._context, "adaptation", partial(gpu.how_many_fit, trial))

    def _build(self, vocabularies: Vocabularies) -> None:
        new = sorted(set(self._context.manifest.tasks) - set(vocabularies.categories))
        if new and self._settings.given != "answer":
            raise CvbError(f"The run has no embedding for the categories {', '.join(new)}. Train on this manifest.")
        torch.manual_seed(seed_of(self._context.seed, "model"))
        self._vocabularies = vocabularies
        self.network = self.network_class(self._settings, vocabularies, self._encoder).to(device())

    def _examples(self, samples: Sequence[Sample]) -> Examples:
        return Examples(samples, self._vocabularies, self._images, self._settings.length)

    def _vocabularies_of(self, train: Sequence[Sample]) -> Vocabularies:
        """The words of the training samples and of the episodes' support questions, but never of queries."""
        members = self._context.manifest.table("episodes").query("role == 'support'")
        support = set(zip(members["task"], members["question_id"], strict=True))
        seen = [*train, *(one for one in self._context.reader.read("test") if (one.task, one.question_id) in support)]
        questions, answers = [one.question for one in seen], [one.answer for one in seen]
        return Vocabularies.of(questions, answers, self._context.manifest.tasks, self._settings.least_count)

    def _image_loader(self) -> tuple[ImageLoader, int | Backbone]:
        """A function from samples to their feature maps, and the maps' width; or to their pixels, and a backbone."""
        context, maps = self._context, self._context.settings.features
        if not self.network_class.trains_backbone:
            store = context.features
            return lambda samples: torch.from_numpy(store.maps([one.photo for one in samples])), store.width
        if maps.backbone.startswith(siglip.PREFIX):
            raise CvbError("SelfSup trains its backbone, so features.backbone must be a timm model, and not a SigLIP.")
        torch.manual_seed(seed_of(context.seed, "backbone"))
        backbone = Backbone(maps.backbone, maps.side, maps.cells)

        @lru_cache(_IMAGES_KEPT)
        def pixels(path: str | None, is_usable: bool) -> torch.Tensor:
            return backbone.pixels(
                Sample("", "", image_path=path, manifest=context.manifest if is_usable else None).image()
            )

        return lambda samples: torch.stack([pixels(one.image_path, bool(one.manifest)) for one in samples]), backbone
