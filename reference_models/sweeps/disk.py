"""Estimates the disk space of a sweep's runs and features. It downloads nothing.

A model is built without memory, on torch's meta device, and its weights are counted. A pretrained part that would have
to be downloaded is taken to have the size of the `paper` preset's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isqrt
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, cast

import msgspec
import numpy as np
import torch
from torch import nn

import benchmark_builder as cvb
from reference_models import features
from reference_models.data.samples import SampleReader
from reference_models.features import Features, FeatureSettings, backbone, grid, siglip
from reference_models.features.missing_images import image_paths_of
from reference_models.features.store import is_complete
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.generators.network import NetworkGenerator
from reference_models.fewshot.networks.iq import Iq
from reference_models.fewshot.settings import NetworkSettings
from reference_models.interfaces.context import Context
from reference_models.models.vlm.parts import language_model
from reference_models.storage import hub
from reference_models.storage.checkpoints import trained_weights
from reference_models.sweeps.needs import feature_settings, has_replay_model, local_folder
from reference_models.sweeps.planning import Run

_WEIGHT = 4  # bytes
_PREDICTION = 120  # bytes
_REPLAYED = 300  # bytes, of a sample in `replayed.jsonl`
_GRID_WIDTH = 208
_SIGLIP_WIDTH = 768
_DETR_WIDTH = 2048
_BERT_TOKENS = 30_522
_DISTILGPT2_WEIGHTS = 82_000_000


@dataclass
class Estimator:
    """An estimator gives sizes in bytes, and remembers what many runs have in common."""

    _known: dict[str, Any] = field(default_factory=dict)

    def store(self, manifest: cvb.Manifest, settings: FeatureSettings) -> int:
        """Return the size of a feature store, which holds each region's features and box in half precision.

        The machine's cache holds no copy of the features. A store that shares another's arrays takes less than this.
        """
        images = len(image_paths_of(manifest))
        return images * settings.regions * (self._width(manifest, settings) + 4) * 2

    def run(self, run: Run) -> int | None:
        """Return the run's size once it is finished.

        The size is None if it depends on the user's code, or on a model that is not at hand.
        """
        if not all(component.shipped for component in run.request.setup.components.values()):
            return None
        if run.manifest.kind == "answering":
            return self._continual_run(run)
        return self._few_shot_run(run)

    def _continual_run(self, run: Run) -> int | None:
        settings = run.settings
        method = run.record.method
        key = [run.manifest.fingerprint, run.record.model, settings.model, feature_settings(run)]
        weights = self._once(key, lambda: self._vqa_weights(run))
        if weights is None:
            return None
        stages = 1 if run.request.setup.method.cls.pools_tasks else len(run.record.order)
        kept_bytes = (stages - 1) * self._kept_by_method(run, weights)

        checkpoints = stages
        if method == "si":  # each stage also keeps its path integral
            checkpoints = 2 * stages
        if method in ("o-lora", "reg-lora", "routed-lora"):  # each checkpoint holds the earlier adapters too
            checkpoints = stages * (stages + 1) // 2
        ridge_sums = 0
        if method == "ridge" and stages > 1:
            ridge_sums = settings.method.features**2 * 8

        tested_stages = stages + 1 if run.cell.stage_zero else stages
        copies = 2 * tested_stages  # each stage's predictions stand in its folder, and again in the run's
        if run.cell.shuffle_images:
            copies += 1
        predictions = _rows(run, run.record.split) * copies
        return int(checkpoints * weights * _WEIGHT + kept_bytes + ridge_sums + predictions * _PREDICTION)

    def _kept_by_method(self, run: Run, weights: int) -> float:
        """Return the bytes that the method keeps after each stage but the last. The model has `weights` weights."""
        settings = run.settings
        method = run.record.method
        task_rows = _rows(run, "train") // len(run.record.order)
        if method in ("ewc", "mas", "si"):
            return weights * _WEIGHT
        if method == "der++":
            scores = min(settings.method.top_k, len(self._vocabularies(run.manifest, 1).answers))
            samples = min(task_rows, settings.memory.samples or settings.memory.share * task_rows)
            return samples * scores * 8
        if method == "vqg-replay":
            network_settings = NetworkSettings("both", settings.vqg.hidden_size)
            return self._network_weights(run, Iq, network_settings, self._run_width(run)) * _WEIGHT
        if has_replay_model(run):
            replayed = settings.replay.samples or settings.replay.ratio * task_rows
            return self._language_model_weights(run) * _WEIGHT + replayed * _REPLAYED
        return 0

    def _few_shot_run(self, run: Run) -> int:
        table = "val_episodes" if run.record.split == "val" else "episodes"
        members = self._once(
            [run.manifest.fingerprint, table], lambda: run.manifest.table(table, columns=["episode", "role"])
        )
        episodes = members["episode"].nunique()
        share = min(run.settings.adaptation.episodes or episodes, episodes) / episodes
        queries = (members["role"] == "query").sum()
        predictions = share * queries
        if run.cell.shuffle_images:
            predictions *= 2

        weights = 0
        generator = run.request.setup.method.cls
        if issubclass(generator, NetworkGenerator):
            maps = run.settings.features
            trains_backbone = feature_settings(run) is None
            encoder: Any = _encoder(maps.backbone, maps.cells) if trains_backbone else self._run_width(run)
            from_scratch = msgspec.structs.replace(run.settings.model, words="")
            support_rows = int((members["role"] == "support").sum())
            spare = from_scratch.support_words * support_rows // episodes
            weights = self._network_weights(run, generator.network_class, from_scratch, encoder, spare)
        return int(weights * _WEIGHT + predictions * _PREDICTION)

    def _vqa_weights(self, run: Run) -> int | None:
        """Return the number of weights in one checkpoint, or None if the model's configuration is not at hand."""
        settings = run.settings
        store = feature_settings(run)
        if store is None:
            return _adapter_weights(settings.model)
        has_bert = bool(getattr(settings.model, "text_encoder", ""))
        model_settings = msgspec.structs.replace(settings.model, text_encoder="") if has_bert else settings.model
        width = self._run_width(run)
        blank_features = SimpleNamespace(width=width, maps=lambda rows: np.zeros((len(rows), store.regions, width)))
        reader = SampleReader(run.manifest, cast(Features, blank_features))
        assert run.request.setup.model is not None
        with TemporaryDirectory() as folder, torch.device("meta"):
            training = SampleReader(run.manifest)
            context = Context(reader, settings, run.record.order, Path(folder), 0, lambda: training, is_training=False)
            model = run.request.setup.model.cls.build(model_settings, context)
        if has_bert:
            return _count(model) + (_BERT_TOKENS - model.text.words.num_embeddings) * model.text.width
        return _count(model)

    def _network_weights(self, run: Run, network: type, settings: NetworkSettings, encoder: Any, spare: int = 0) -> int:
        """Return the number of a few-shot network's trained weights. `encoder` is a feature width or a backbone."""
        vocabularies = self._vocabularies(run.manifest, settings.min_count, spare)
        with torch.device("meta"):
            return _count(network(settings, vocabularies, encoder))

    def _language_model_weights(self, run: Run) -> int:
        replay = run.settings.replay
        if replay.language_model:
            return _DISTILGPT2_WEIGHTS
        tokens_and_positions = len(self._vocabularies(run.manifest, 1).question_words) + 1024
        return 12 * replay.layers * replay.hidden_size**2 + tokens_and_positions * replay.hidden_size

    def _vocabularies(self, manifest: cvb.Manifest, min_count: int, spare: int = 0) -> Vocabularies:
        def make() -> Vocabularies:
            rows = manifest.table("train", columns=["question", "answer"]).fillna("")
            return Vocabularies.of(rows["question"], rows["answer"].tolist(), manifest.tasks, min_count, spare)

        return self._once([manifest.fingerprint, min_count, spare], make)

    def _run_width(self, run: Run) -> int:
        return self._width(run.manifest, cast(FeatureSettings, feature_settings(run)))

    def _width(self, manifest: cvb.Manifest, settings: FeatureSettings) -> int:
        """Return the number of features of one region."""
        folder = features.store_folder(manifest, settings)
        if is_complete(folder):
            return self._once([folder], lambda: Features(folder).width)
        if settings.detector.startswith(backbone.PREFIX):
            name = settings.detector.removeprefix(backbone.PREFIX)
            return self._once([name], lambda: _encoder(name, settings.regions).width)
        if settings.detector == grid.NAME:
            return _GRID_WIDTH
        return _SIGLIP_WIDTH if settings.detector.startswith(siglip.PREFIX) else _DETR_WIDTH

    def _once(self, key: list[Any], make: Callable[[], Any]) -> Any:
        """Return the result of `make`, which is called only the first time for each key."""
        key_text = repr(key)
        if key_text not in self._known:
            self._known[key_text] = make()
        return self._known[key_text]


def _rows(run: Run, split: str) -> int:
    """Return the number of rows that the run's tasks have in a split."""
    return sum(task["rows"][split] for task in run.manifest.metadata["tasks"] if task["name"] in run.record.order)


def _count(model: nn.Module) -> int:
    """Return the number of the model's trained weights."""
    return sum(weight.numel() for weight in trained_weights(model).values())


def _encoder(name: str, cells: int) -> Any:
    """Return a backbone's layers, with the `width` and the `cells` of its output.

    A backbone that timm does not know is taken to be a ResNet.
    """
    import timm

    if name == grid.NAME:
        return backbone.Backbone(name, 32, cells)
    folder = local_folder(name)
    architecture = name.rpartition("/")[2]
    if folder is not None and (folder / "config.json").is_file():
        architecture = f"local-dir:{folder}"
    elif not timm.is_model(architecture):
        architecture = "resnet152"
    with torch.device("meta"):
        network = timm.create_model(architecture, pretrained=False, num_classes=0)
    network.width = network.num_features
    network.cells = isqrt(cells) ** 2
    return network


def _adapter_weights(settings: Any) -> int | None:
    """Return the number of weights in a vision-language model's LoRA adapter.

    The number is None if the model's configuration is not at hand.
    """
    import transformers

    folder = local_folder(settings.name) if settings.name else None
    if folder is None:
        return None
    config = hub.pretrained("AutoConfig", str(folder))
    with torch.device("meta"):
        network = transformers.AutoModelForImageTextToText.from_config(config)
    adapted = network if settings.lora_vision else language_model(network)
    weights = 0
    for name, layer in adapted.named_modules():
        if not isinstance(layer, nn.Linear) or layer is network.get_output_embeddings():
            continue
        short_name = name.rpartition(".")[2]
        if not settings.lora_modules or short_name in settings.lora_modules:
            weights += settings.lora_rank * (layer.in_features + layer.out_features)
    return weights
