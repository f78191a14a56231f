"""A few-shot run from end to end: its settings, its model and vocabulary, training, then adaptation."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import torch

from benchmark_builder import CvbError, Episode, Manifest
from reference_models import presets
from reference_models.checkpoints import load_tensors, load_weights
from reference_models.features import OWN, FeatureSettings, has_own, prepare
from reference_models.features.backbone import Backbone
from reference_models.features.extracting import photo_paths, refuse_unusable
from reference_models.fewshot.adapting import Adapter
from reference_models.fewshot.asker import Asker
from reference_models.fewshot.examples import Examples, Photos
from reference_models.fewshot.maml import meta_train
from reference_models.fewshot.models.c3vqg import C3vqg
from reference_models.fewshot.models.fsvqg import Fsvqg
from reference_models.fewshot.models.fsvqg_noss import FsvqgNoss
from reference_models.fewshot.models.iq import Iq
from reference_models.fewshot.models.iqan import Iqan
from reference_models.fewshot.models.selfsup import SelfSup
from reference_models.fewshot.pretraining import pretrain
from reference_models.fewshot.settings import Settings
from reference_models.fewshot.words import Lexicon
from reference_models.json_files import read_json, write_json
from reference_models.runs import PREDICTIONS_FILE, VOCABULARY_FILE, Record, open_run, write_losses
from reference_models.runtime import device, log, seed_of

Trainer = Callable[[Asker, Examples, Examples, Settings, int, Path], None]

METHODS: dict[str, tuple[type[Asker], Trainer]] = {
    "meta-fsvqg": (Fsvqg, meta_train),
    "meta-fsvqg-noss": (FsvqgNoss, meta_train),
    "selfsup-fsvqg": (SelfSup, pretrain),
    "iq": (Iq, pretrain),
    "c3vqg": (C3vqg, pretrain),
    "iqan": (Iqan, pretrain),
    "meta-iqan": (Iqan, meta_train),
}

_WEIGHTS = "training/model.safetensors"
_COLUMNS = ["question_id", "image_path", "task", "question", "answer"]
_HELD_OUT, _DRAWN_EPISODES = 0.05, 100  # for a release, which has no validation split
_PIXELS_KEPT = 4096  # photos


def feature_settings(preset: str, changes: Mapping[str, Any], own: bool) -> FeatureSettings:
    changes = {**changes, **({"features.backbone": OWN} if own else {})}
    return presets.resolve("fewshot", preset, [], changes, Settings).features.as_regions()


def plan(
    name: str, manifest: Manifest, preset: str, changes: Mapping[str, Any], order: str | Sequence[str] | None
) -> tuple[Settings, list[str]]:
    if order is not None:
        raise CvbError(f"--order is for continual methods, and {name} adapts to episodes.")
    (model, trainer), first = METHODS[name], next(manifest.episodes())
    defaults: dict[str, Any] = {"tasks.ways": len(first.tasks), "tasks.shots": len(first.support) // len(first.tasks)}
    defaults |= {"features.backbone": OWN} if has_own(manifest) and model is not SelfSup else {}
    resolve = partial(presets.resolve, "fewshot", preset, changes={**defaults, **changes}, form=Settings)
    given = resolve([name]).model.given
    if given not in model.accepts:
        raise CvbError(f'{name} takes only model.given = "{model.accepts[0]}".')
    return resolve([name, f"meta {given}" if trainer is meta_train else f"{name} {given}"]), []


def train(method: object, manifest: Manifest, record: Record, run: Path, skip_missing: bool) -> None:
    job = _Job(manifest, record, msgspec.convert(record.settings, Settings), run)
    photos, sight = job.photos(skip_missing)
    with open_run(run, record):
        if (run / PREDICTIONS_FILE).exists():
            return
        training, held_out = job.rows()
        if not (run / VOCABULARY_FILE).exists():
            write_json(run / VOCABULARY_FILE, job.lexicon(training))
        adapter = job.adapter(photos, sight)
        examples, seed = map(adapter.examples, (training, held_out)), seed_of(record.seed, "training")
        METHODS[record.method][1](adapter.model, next(examples), next(examples), job.settings, seed, run / _WEIGHTS)
        write_losses(run)
        job.write(adapter, "test", run / PREDICTIONS_FILE)


def predict(
    run: Path,
    record: Record,
    manifest: Manifest,
    split: str,
    stage: int | None,
    changes: Mapping[str, Any],
    out: Path,
    skip_missing: bool,
) -> None:
    if stage is not None:
        raise CvbError(f"--stage is for continual methods, and {record.method} has none.")
    if not (run / _WEIGHTS).exists():
        raise CvbError(f"{run} has not finished training. Run `cvb train` again.")
    job = _Job(manifest, record, presets.amend(record.settings, changes, "adaptation", Settings), run)
    adapter = job.adapter(*job.photos(skip_missing))
    load_weights(adapter.model, load_tensors(run / _WEIGHTS)[0])
    job.write(adapter, split, out)


@dataclass(frozen=True)
class _Job:
    manifest: Manifest
    record: Record
    settings: Settings
    run: Path

    def photos(self, skip_missing: bool) -> tuple[Photos, int | Backbone]:
        """With the width of the cached maps, or the backbone that the model is to train."""
        manifest, maps = self.manifest, self.settings.features
        if METHODS[self.record.method][0] is not SelfSup:
            features = prepare(manifest, maps.as_regions(), skip_missing)
            return lambda paths: torch.from_numpy(
                features.maps([features.row_of[one] for one in paths])
            ), features.width

        unusable = manifest.unusable_photos(photo_paths(manifest))
        refuse_unusable(unusable, skip_missing)
        if unusable:
            log.warning(f"These photos are taken as black: {', '.join(unusable)}")
        torch.manual_seed(seed_of(self.record.seed, "backbone"))
        backbone, black = Backbone(maps.backbone, maps.side, maps.cells), torch.zeros(3, maps.side, maps.side).byte()
        pixels = lru_cache(_PIXELS_KEPT)(
            lambda path: black if path in unusable else backbone.pixels(manifest.photo(path))
        )
        return lambda paths: torch.stack(list(map(pixels, paths))), backbone

    def rows(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """For training, and held out."""
        training, held_out = (self.manifest.table(split, columns=_COLUMNS) for split in ("train", "val"))
        if len(held_out):
            return training, held_out
        carved = training["image_path"].map(lambda path: seed_of("held out", path) < _HELD_OUT * 2**32).astype(bool)
        return training[~carved], training[carved]

    def lexicon(self, training: pd.DataFrame) -> Lexicon:
        """From training rows and support questions, never from queries."""
        members, test = self.manifest.table("episodes"), self.manifest.table("test", columns=_COLUMNS)
        support = members.loc[members["role"] == "support", ["task", "question_id"]].drop_duplicates()
        rows = pd.concat([training, test.merge(support)])
        answers = rows["answer"].fillna("").tolist()
        return Lexicon.of(rows["question"], answers, self.manifest.tasks, self.settings.model.least_count)

    def adapter(self, photos: Photos, sight: int | Backbone) -> Adapter:
        lexicon, settings = read_json(self.run / VOCABULARY_FILE, Lexicon), self.settings
        if settings.model.given != "answer" and (new := sorted(set(self.manifest.tasks) - set(lexicon.categories))):
            raise CvbError(f"The run has no embedding for the categories {', '.join(new)}. Train on this manifest.")
        torch.manual_seed(seed_of(self.record.seed, "model"))
        model = METHODS[self.record.method][0](settings.model, lexicon, sight).to(device())
        examples = partial(Examples, lexicon=lexicon, photos=photos, length=settings.model.length)
        return Adapter(model, examples, lexicon.question_words, settings, self.record.seed)

    def write(self, adapter: Adapter, split: str, out: Path) -> None:
        key = repr([self.manifest.fingerprint, split, (self.run / _WEIGHTS).stat().st_mtime_ns])
        adapter.write(list(self.manifest.episodes(split)), lambda: self._validation(adapter), out, key)

    def _validation(self, adapter: Adapter) -> Iterator[Episode]:
        if "val_episodes.parquet" in self.manifest.metadata["files"]:
            yield from self.manifest.episodes("val")
            return
        rows = self.rows()[1]
        examples, rng = adapter.examples(rows), random.Random(0)
        for number in range(_DRAWN_EPISODES):
            support, query = map(rows.take, examples.task(self.settings.tasks, rng))
            yield Episode(number, 0, support["task"].unique().tolist(), support, query)
