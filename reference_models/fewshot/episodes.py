"""Runs a question generator on episodes: it drops the queries' questions, selects the number of steps, and resumes."""

import hashlib
import random
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from benchmark_builder import CvbError, Episode, cider
from reference_models.data.controls import SHUFFLED, image_shuffler
from reference_models.data.samples import Sample
from reference_models.devices import processes
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import log, seed_of
from reference_models.fewshot.data.tasks import TaskSampler
from reference_models.fewshot.generators.network import NetworkGenerator
from reference_models.fewshot.training.at_once import note_at_once
from reference_models.interfaces.context import Context
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.storage.json_files import write_lines
from reference_models.storage.resumable import resumable_map

_HELD_OUT, _DRAWN_EPISODES = 0.05, 100  # for a release, which has no validation split
_EPISODE_TABLES = {"test": "episodes", "val": "val_episodes"}


@dataclass(frozen=True)
class _Episode:
    number: int
    support: Sequence[Sample]
    query: Sequence[Sample]  # with their questions, which are the references


_Judge = Callable[[_Episode, list[list[str]]], list[Any]]  # takes the episode's questions after each number of steps


def train_and_val(context: Context) -> tuple[list[Sample], list[Sample]]:
    """The training and validation samples. Without a validation split, a twentieth of the images is held out."""
    if val := context.training_reader().read("val"):
        return context.samples, val
    parts: tuple[list[Sample], list[Sample]] = [], []
    for sample in context.samples:
        parts[seed_of("held out", sample.image_path) < _HELD_OUT * 2**32].append(sample)
    return parts


def _evenly_spread(episodes: Iterable[Any], count: int) -> list[Any]:
    """`count` of the items, evenly spread; or all, for a count of 0."""
    every = list(episodes)
    count = min(count, len(every)) or len(every)
    return [every[at * len(every) // count] for at in range(count)]


def write_questions(
    generator: QuestionGenerator,
    context: Context,
    split: str,
    count: int,
    shuffle_images: bool,
    key: list[Any],
    out: Path,
) -> None:
    """Write the predictions for `count` of a split's episodes. Finished episodes wait beside `out` until all are there.

    `key` tells this work from any other that may have been left unfinished for the same `out`.
    """
    adaptation, manifest = context.settings.adaptation, context.manifest
    episodes = _with_samples(manifest.episodes(split, limit=count or None), context, split, shuffle_images)
    is_subset = 0 < count < manifest.table(_EPISODE_TABLES[split], columns=["episode"])["episode"].nunique()
    label: dict[str, Any] = (SHUFFLED if shuffle_images else {}) | ({"subset": True} if is_subset else {})
    label |= context.marks
    any_way = {"episodes": 0, "at_once": 0} if hasattr(adaptation, "at_once") else {"episodes": 0}
    work = [repr([*key, *SHUFFLED] if shuffle_images else key), msgspec.structs.replace(adaptation, **any_way)]
    if context.inputs_digest:
        work.append(context.inputs_digest)
    if out.parent.resolve() != context.folder.resolve():  # another run may predict to the same file
        work.append(str(context.folder.resolve()))
    folder = out.with_name(f".{out.stem}-{_digest(work)}")
    at_once = processes.value_of_first(_at_once(generator, episodes[0]))
    batches = ShrinkingBatches(at_once, "adapting to episodes")

    def for_each(episodes: list[_Episode], name: str, steps: list[int] | None, judge: _Judge) -> list[list[Any]]:
        def judged(chunk: Sequence[_Episode]) -> list[list[Any]]:
            return list(map(judge, chunk, _candidates(generator, chunk, steps, context)))

        def work(chunk: list[_Episode]) -> list[list[Any]]:
            """Each episode's result, as the one line of its file."""
            results = [[result] for some in batches.map(judged, chunk) for result in some]
            if batches.size < at_once:
                note_at_once(context, "adaptation", batches.size)
            return results

        def files_of(chunk: list[_Episode]) -> list[Path]:
            return [folder / f"{name}-{one.number}-{_digest([one.number])}.jsonl" for one in chunk]

        chunks = _chunks(episodes, at_once)
        unit = " episodes" if at_once == 1 else f" chunks of {at_once} episodes"
        found = resumable_map(work, chunks, list(map(files_of, chunks)), "Writing questions", unit)
        return [result for [result] in found]

    steps = None
    if (selection := getattr(adaptation, "selection", "fixed")) != "fixed":
        label["selection"], steps = selection, sorted(range(adaptation.steps, 0, -adaptation.every)) or [0]
        if selection == "validation":
            ciders = for_each(_validation(context, count), "val", steps, _ciders)
            steps = [steps[np.mean(ciders, axis=0).argmax()]]
            log.info(f"The validation episodes choose {steps[0]} steps.")

    # Another count of episodes has other validation episodes, which may choose other steps.
    name = f"test-after-{steps[0]}" if steps and selection == "validation" else "test"
    asked = for_each(episodes, name, steps, _best)
    if not processes.rank():
        records = (
            {"episode": episode.number, "question_id": one.question_id, "task": one.task, "question": question} | label
            for episode, questions in zip(episodes, asked, strict=True)
            for one, question in zip(episode.query, questions, strict=True)
        )
        write_lines(out, records)
        shutil.rmtree(folder)


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:12]


def _unasked(episode: _Episode) -> list[Sample]:
    return [replace(one, question="") for one in episode.query]


def _at_once(generator: QuestionGenerator, example: _Episode) -> int:
    """A subclass that generates in its own way gets one episode at a time."""
    kind = type(generator)
    is_plain = kind.generate is NetworkGenerator.generate and kind.generate_after is NetworkGenerator.generate_after
    return cast(NetworkGenerator, generator).episodes_at_once(example.support, _unasked(example)) if is_plain else 1


def _chunks(episodes: list[_Episode], most: int) -> list[list[_Episode]]:
    """Neighbours whose supports are of one size."""
    groups = (list(group) for _, group in groupby(episodes, lambda one: len(one.support)))
    return [group[start : start + most] for group in groups for start in range(0, len(group), most)]


def _candidates(
    generator: QuestionGenerator, chunk: Sequence[_Episode], steps: list[int] | None, context: Context
) -> list[list[list[str]]]:
    """Each episode's questions after each number of steps; or, for None, just those of `generate`."""
    seed = context.seed + chunk[0].number
    if len(chunk) > 1:
        supports, after = [one.support for one in chunk], steps or [context.settings.adaptation.steps]
        by_step = cast(NetworkGenerator, generator).generate_together(after, supports, list(map(_unasked, chunk)), seed)
        return list(map(list, zip(*by_step, strict=True)))
    given = chunk[0].support, _unasked(chunk[0]), seed
    found = [generator.generate(*given)] if steps is None else list(generator.generate_after(steps, *given))
    if any(len(texts) != len(chunk[0].query) or not all(isinstance(one, str) for one in texts) for texts in found):
        raise CvbError(f"{type(generator).__name__}.generate must return one string for each query.")
    return [found]


def _ciders(episode: _Episode, found: list[list[str]]) -> list[float]:
    return [_cider(questions, episode) for questions in found]


def _best(episode: _Episode, found: list[list[str]]) -> list[str]:
    """The candidate with the best CIDEr, or the earliest of equals. Only `best-test-cider` has more than one."""
    return max(found, key=lambda questions: _cider(questions, episode)) if found[1:] else list(found[0])


def _cider(questions: list[str], episode: _Episode) -> float:
    return cider(questions, [one.question for one in episode.query])


def _with_samples(episodes: Iterable[Episode], context: Context, split: str, shuffle_images: bool) -> list[_Episode]:
    """Each episode with its support and queries as samples. The control shuffles the images of both."""
    samples = context.reader.read(split)
    if shuffle_images:
        samples = list(map(image_shuffler(samples), samples))
    by_id = {(one.task, one.question_id): one for one in samples}
    return [
        _Episode(
            episode.number,
            *(
                [by_id[key] for key in zip(rows["task"], rows["question_id"], strict=True)]
                for rows in (episode.support, episode.query)
            ),
        )
        for episode in episodes
    ]


def _validation(context: Context, count: int) -> list[_Episode]:
    """The manifest's validation episodes, or some that are drawn from the held-out samples."""
    if "val_episodes.parquet" in context.manifest.metadata["files"]:
        return _with_samples(context.manifest.episodes("val", limit=count or None), context, "val", False)
    samples, rng = train_and_val(replace(context, training_reader=lambda: context.reader))[1], random.Random(0)
    sampler = TaskSampler(samples)
    drawn = (sampler.draw(context.settings.tasks, rng) for _ in range(_DRAWN_EPISODES))
    episodes = (_Episode(number, *([samples[at] for at in part] for part in task)) for number, task in enumerate(drawn))
    return _evenly_spread(episodes, count)
