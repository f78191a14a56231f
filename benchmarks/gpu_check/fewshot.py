"""Every few-shot model's training and adaptation, on random maps and words, with 5-way 10-shot episodes."""

from functools import partial
from math import comb
from pathlib import Path

import pandas as pd
import torch

from benchmark_builder import Episode
from benchmarks.gpu_check import stand_ins
from benchmarks.gpu_check.stand_ins import text
from reference_models import presets
from reference_models.features.backbone import Backbone
from reference_models.fewshot.adapting import Adapter
from reference_models.fewshot.examples import Examples
from reference_models.fewshot.maml import meta_train
from reference_models.fewshot.methods import METHODS
from reference_models.fewshot.models.selfsup import SelfSup
from reference_models.fewshot.search import search
from reference_models.fewshot.settings import Settings
from reference_models.fewshot.words import Lexicon, Words
from reference_models.grids import read_sweep
from reference_models.runtime import device

_CATEGORIES = list("abcde")
_VARIANTS = [
    *((name, given) for name in ("meta-fsvqg", "meta-fsvqg-noss") for given in ("category", "answer", "both")),
    *(
        ("selfsup-fsvqg", "category"),
        ("iq", "both"),
        ("c3vqg", "category"),
        ("iqan", "answer"),
        ("meta-iqan", "answer"),
    ),
]
# Test episodes, and sets of training categories.
_BENCHMARKS = {"vqg23": (2520, comb(13, 5)), "vqg16": (200, comb(10, 3)), "visual7w": (30, comb(3, 2))}
_TRAINING_QUESTIONS = 260_000  # VQG-23's, in the paper


def measure(table, folder, paper, changes):
    words = stand_ins.words(8856 if paper else 40)
    answers = words[: 486 if paper else 8]
    lexicon = Lexicon(Words.of(words), Words.of(answers), answers, _CATEGORIES)
    rows = pd.DataFrame(
        [(row, text(answers, 1, 1), _CATEGORIES[row % 5], text(words, 4, 9)) for row in range(600 if paper else 75)],
        columns=["image_path", "answer", "task", "question"],
    )
    for name, given in _VARIANTS:
        with table.trying(f"{name} {given}"):
            _variant(table, folder, paper, changes, name, given, lexicon, rows)


def hours(rates):
    """For `cvb sweep vqg-table`. Every run is counted at the 5-way rates, with ResNet features."""
    seconds = 0
    for cell in read_sweep(Path("vqg-table")):
        name, (episodes, category_sets) = cell.method, _BENCHMARKS[cell.manifest]
        given = presets.resolve("fewshot", "paper", [name], cell.settings, Settings).model.given
        variant = (name, given) if (name, given) in _VARIANTS else next(one for one in _VARIANTS if one[0] == name)
        settings, timed = (_settings("paper", *one, {}) for one in ((name, given), variant))
        meta, pretraining, row = settings.meta, settings.pretraining, " ".join(variant)
        if METHODS[name][1] is meta_train:
            work = meta.epochs * meta.updates * meta.tasks
        elif METHODS[name][0] is SelfSup:
            work = pretraining.epochs * category_sets
        else:
            work = pretraining.epochs * _TRAINING_QUESTIONS / pretraining.batch_size
        longer = settings.adaptation.steps / timed.adaptation.steps
        seconds += work / rates[f"{row}, training"] + episodes * longer / rates[f"{row}, adapting"]
    return seconds / 3600


def _settings(preset, name, given, changes):
    circumstances = [name, f"meta {given}" if METHODS[name][1] is meta_train else f"{name} {given}"]
    return presets.resolve("fewshot", preset, circumstances, {"model.given": given, **changes}, Settings)


def _variant(table, folder, paper, changes, name, given, lexicon, rows):
    (kind, train), row, preset = METHODS[name], f"{name} {given}", "paper" if paper else "tiny"
    size = _settings(preset, name, given, changes).pretraining.batch_size
    warm_up, updates = (1, 4) if train is meta_train or not paper else (3, 8) if kind is SelfSup else (10, 40)
    brief = {"meta.epochs": 1, "meta.updates": updates, "meta.tasks": 4 if paper else 1}
    brief["pretraining.epochs"] = updates * (1 if kind is SelfSup else size / len(rows))
    settings = _settings(preset, name, given, brief | ({} if paper else {"adaptation.steps": 2}) | changes)

    maps = settings.features
    if kind is SelfSup:
        sight = Backbone(stand_ins.resnet(folder, maps.backbone), maps.side, maps.cells)
        images = torch.randint(256, (len(rows), 3, maps.side, maps.side), dtype=torch.uint8)
    else:
        sight = 512 if maps.backbone.startswith("resnet18") else 2048 if paper else 16
        images = torch.rand(len(rows), maps.cells, sight).half()
    examples = partial(Examples, lexicon=lexicon, photos=images.__getitem__, length=settings.model.length)
    training = examples(rows)
    torch.manual_seed(0)
    model = kind(settings.model, lexicon, sight).to(device())

    few = partial(training.batch, range(4))
    table.compare(row, model, lambda: model(few()), lambda: search(model, few(), 1, 4).tolist())
    unit = ("tasks", settings.meta.tasks) if train is meta_train else ("updates", 1)
    with table.training(f"{row}, training", warm_up, *unit):
        train(model, training, examples(rows[:0]), settings, 0, folder / row / "model.safetensors")

    shots, queries = (5 * count for count in (settings.tasks.shots, settings.tasks.queries))
    adapter = Adapter(model, examples, lexicon.question_words, settings, 0)
    episode = Episode(0, 0, _CATEGORIES, rows[:shots], rows[shots : shots + queries])
    list(adapter.questions(episode, [1]))
    with table.timing(f"{row}, adapting", 1, "episodes"):
        [questions] = adapter.questions(episode, [settings.adaptation.steps])
    assert len(questions) == len(episode.query)
