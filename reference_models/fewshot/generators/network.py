"""The few-shot paper's models as question generators: a network, trained and then tuned on each episode's support."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import ClassVar

import torch
from msgspec.structs import replace

from benchmark_builder import CvbError
from reference_models.data.samples import Sample
from reference_models.devices import gpu
from reference_models.devices.runtime import device, seed_of
from reference_models.features import FeatureSettings, siglip
from reference_models.features.backbone import Backbone
from reference_models.fewshot import settings as sections
from reference_models.fewshot.data.bert_words import BertWords
from reference_models.fewshot.data.examples import Batch, Examples, ImageLoader
from reference_models.fewshot.data.vocabulary import FrozenWords, Vocabularies
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.training.adaptation import adapt_and_decode
from reference_models.fewshot.training.at_once import chosen_at_once
from reference_models.fewshot.training.maml import meta_train, tasks_that_fit
from reference_models.fewshot.training.stacking import Stacked
from reference_models.interfaces.context import Context
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.runs.record import VOCABULARY_FILE
from reference_models.settings import types as config_types
from reference_models.storage.checkpoints import load_tensors, load_weights
from reference_models.storage.json_files import read_json
from reference_models.training.monitoring import monitor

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
        training = self._examples(train, self._vocabularies)
        held_out = self._examples(val, self._vocabularies)
        settings = context.settings
        seed = seed_of(context.seed, "training")
        with gpu.tf32():
            if type(self).trainer is meta_train:
                at_once = chosen_at_once(context, "meta", partial(tasks_that_fit, self.network, training, settings))
                settings = replace(settings, meta=replace(settings.meta, at_once=at_once))
            type(self).trainer(self.network, training, held_out, settings, seed, folder / _WEIGHTS)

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
        vocabularies = [
            self._vocabularies.with_support([one.question for one in support], [one.answer for one in support])
            for support in supports
        ]
        batches = [self._examples(support, own).batch() for support, own in zip(supports, vocabularies, strict=True)]
        stacked = Batch._make(torch.stack(parts) for parts in zip(*batches, strict=True))
        del batches  # so that the images are on the device only once
        loaders = [self._examples(query, own).batch for query, own in zip(queries, vocabularies, strict=True)]
        adaptation = self._context.settings.adaptation
        seed_at = partial(seed_of, self._context.seed, seed - self._context.seed)
        length = self._settings.length
        with gpu.tf32():
            frozen = self._frozen_words(vocabularies)
            found = list(adapt_and_decode(self.network, stacked, loaders, adaptation, steps, length, seed_at, frozen))
        return (
            [list(map(own.question_words.text, ids.tolist())) for ids, own in zip(its, vocabularies, strict=True)]
            for its in found
        )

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

    def _examples(self, samples: Sequence[Sample], vocabularies: Vocabularies) -> Examples:
        return Examples(samples, vocabularies, self._images, self._settings.length)

    def _vocabularies_of(self, train: Sequence[Sample]) -> Vocabularies:
        """The words of the training samples, and spare ids for the new words of one episode's support."""
        manifest = self._context.manifest
        spare = self._settings.support_words * len(next(manifest.episodes()).support)
        questions = [one.question for one in train]
        answers = [one.answer for one in train]
        return Vocabularies.of(questions, answers, manifest.tasks, self._settings.least_count, spare)

    def _frozen_words(self, episodes: Sequence[Vocabularies]) -> Stacked:
        """Each episode's tables of pretrained word embeddings, by their names in the network."""
        tables = {}
        for name, module in self.network.named_modules():
            if isinstance(module, FrozenWords) and module.vocabulary.spare:
                is_for_answers = module.vocabulary is self._vocabularies.answer_words
                filled = [own.answer_words if is_for_answers else own.question_words for own in episodes]
                tables[f"{name}.weight"] = torch.stack([module.weight_for(one, self._bert) for one in filled])
        return tables

    @cached_property
    def _bert(self) -> BertWords:
        return BertWords(self._settings.words)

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
