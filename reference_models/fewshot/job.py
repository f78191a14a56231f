"""What a few-shot run works with: its photos, rows, vocabulary and model."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import pandas as pd
import torch

from benchmark_builder import CvbError, Episode, Manifest
from reference_models.controls import SHUFFLED, other_images
from reference_models.features import prepare, siglip
from reference_models.features.backbone import Backbone
from reference_models.features.extracting import photo_paths, refuse_unusable
from reference_models.fewshot.adapting import Adapter
from reference_models.fewshot.examples import Examples, Photos
from reference_models.fewshot.methods import METHODS
from reference_models.fewshot.models.selfsup import SelfSup
from reference_models.fewshot.settings import Settings
from reference_models.fewshot.words import Lexicon
from reference_models.json_files import read_json
from reference_models.runs import VOCABULARY_FILE, Record
from reference_models.runtime import device, log, seed_of

WEIGHTS_FILE = "training/model.safetensors"
_COLUMNS = ["question_id", "image_path", "task", "question", "answer"]
_HELD_OUT, _DRAWN_EPISODES = 0.05, 100  # for a release, which has no validation split
_PIXELS_KEPT = 4096  # photos


@dataclass(frozen=True)
class Job:
    manifest: Manifest
    record: Record
    settings: Settings
    run: Path

    def photos(self, skip_missing: bool) -> tuple[Photos, int | Backbone]:
        """With the width of the cached maps, or the backbone that the model is to train."""
        manifest, maps = self.manifest, self.settings.features
        if METHODS[self.record.method][0] is not SelfSup:
            features = prepare(manifest, maps.as_regions(), skip_missing)
            return lambda paths: torch.from_numpy(features.maps(paths)), features.width

        unusable = manifest.unusable_photos(photo_paths(manifest))
        refuse_unusable(unusable, skip_missing)
        if unusable:
            log.warning(f"These photos are taken as black: {', '.join(unusable)}")
        if maps.backbone.startswith(siglip.PREFIX):
            raise CvbError("SelfSup trains its backbone, so features.backbone must be a timm model, and not a SigLIP.")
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

    def write(self, adapter: Adapter, split: str, out: Path, shuffle_images: bool = False) -> None:
        """Write the predictions for a split's episodes. The control shuffles the support's images and the queries'."""
        key = [self.manifest.fingerprint, split, (self.run / WEIGHTS_FILE).stat().st_mtime_ns]
        episodes, marks = list(self.manifest.episodes(split)), SHUFFLED if shuffle_images else {}
        if shuffle_images:
            others = other_images(self.manifest.table(split, columns=["image_path"])["image_path"])
            for rows in (rows for episode in episodes for rows in (episode.support, episode.query)):
                rows["image_path"] = [others[path] for path in rows["image_path"]]
        adapter.write(episodes, lambda: self._validation(adapter), out, repr([*key, *marks]), marks)

    def _validation(self, adapter: Adapter) -> Iterator[Episode]:
        if "val_episodes.parquet" in self.manifest.metadata["files"]:
            yield from self.manifest.episodes("val")
            return
        rows = self.rows()[1]
        examples, rng = adapter.examples(rows), random.Random(0)
        for number in range(_DRAWN_EPISODES):
            support, query = map(rows.take, examples.task(self.settings.tasks, rng))
            yield Episode(number, 0, support["task"].unique().tolist(), support, query)
