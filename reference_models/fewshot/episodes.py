"""Runs a question generator on episodes: it drops the queries' questions, selects the number of steps, and resumes."""

import hashlib
import random
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil
from operator import eq
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
import pandas as pd

from benchmark_builder import CvbError, Episode, cider
from reference_models.data.controls import SHUFFLED, image_shuffler
from reference_models.data.samples import Sample, SampleReader
from reference_models.devices import processes
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import log, seed_of
from reference_models.fewshot.data.tasks import TaskSampler
from reference_models.fewshot.generators.network import NetworkGenerator
from reference_models.fewshot.training.at_once import note_at_once
from reference_models.interfaces.context import Context
from reference_models.interfaces.outputs import REPEATED_OUTPUTS, Repeatable, checked_texts
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.storage.json_files import read_lines, write_lines
from reference_models.storage.resumable import resumable_map

# A release has no validation split, so a share of its images is held out, and episodes are drawn from them.
_HELD_OUT = 0.05
_DRAWN_EPISODES = 100

_EPISODE_TABLES = {"test": "episodes", "val": "val_episodes"}


@dataclass(frozen=True)
class _Episode:
    number: int
    support: Sequence[Sample]
    query: Sequence[Sample]  # with their questions, which are the references


# A judge takes an episode and its candidates, which are its questions after each number of steps.
_Judge = Callable[[_Episode, list[list[str]]], list[Any]]


def train_and_val(context: Context, scored_split: str = "test") -> tuple[list[Sample], list[Sample]]:
    """Return the training and validation samples. Without the latter, a twentieth of the images is held out.

    Training may choose by the validation samples, so they lack the images of any queries that the run is scored on.
    """
    reader = context.training_reader()
    val = reader.read_for_training("val")
    if scored_split == "val":
        queried_images = {path for episode in reader.manifest.episodes("val") for path in episode.query["image_path"]}
        val = [sample for sample in val if sample.image_path not in queried_images]
    if val:
        return context.samples, val
    train: list[Sample] = []
    held_out: list[Sample] = []
    for sample in context.samples:
        if seed_of("held out", sample.image_path) < _HELD_OUT * 2**32:
            held_out.append(sample)
        else:
            train.append(sample)
    return train, held_out


def _evenly_spread(episodes: Iterable[Any], count: int) -> list[Any]:
    """Return `count` of the episodes, evenly spread. A count of 0 stands for all."""
    all_episodes = list(episodes)
    total = len(all_episodes)
    if count == 0 or count > total:
        count = total
    return [all_episodes[index * total // count] for index in range(count)]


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
    adaptation = context.settings.adaptation
    episodes = _with_samples(context.manifest.episodes(split, limit=count or None), context, split, shuffle_images)
    marks = _marks(context, split, count, shuffle_images)
    folder = _work_folder(context, key, shuffle_images, out)
    at_once = processes.value_of_first(_at_once(generator, episodes[0]))
    runner = _EpisodeRunner(generator, context, folder, at_once)

    steps = _steps_to_choose_from(adaptation)
    name = "test"
    if steps is not None:
        marks["selection"] = adaptation.selection
        if adaptation.selection == "validation":
            if split == "val":
                log.warning("The validation episodes also choose the number of steps, so their score will be too high.")
            ciders = runner.run(_validation(context, count), "val", steps, _ciders)
            best_steps = steps[np.mean(ciders, axis=0).argmax()]
            log.info(f"The validation episodes choose {best_steps} steps.")
            steps = [best_steps]
            # Another count of episodes has other validation episodes, which may choose other steps.
            name = f"test-after-{best_steps}"

    questions_of_episodes = runner.run(episodes, name, steps, _best)
    if not processes.rank():
        write_lines(out, _predictions(episodes, questions_of_episodes, marks))
        shutil.rmtree(folder)


def _steps_to_choose_from(adaptation: Any) -> list[int] | None:
    """Return the numbers of steps that the run selects among, or None if its number of steps is fixed."""
    if getattr(adaptation, "selection", "fixed") == "fixed":
        return None
    return sorted(range(adaptation.steps, 0, -adaptation.every)) or [0]


def repeatable_questions(
    generator: QuestionGenerator, context: Context, split: str, count: int, file: Path
) -> Repeatable:
    """Return the questions of a few of `count` episodes that `write_questions` has written to `file`, to be repeated.

    The file does not say which number of steps was selected, so an episode's closest candidate counts.
    """
    stored = {(line["episode"], line["task"], line["question_id"]): line["question"] for line in read_lines(file)}
    episodes = _with_samples(context.manifest.episodes(split, limit=count or None), context, split, False)
    numbers = {number for number, _, _ in stored}
    episodes = [episode for episode in episodes if episode.number in numbers]
    if not episodes:
        raise CvbError(f"{file} is damaged: it has none of the run's episodes.")
    chosen = _evenly_spread(episodes, ceil(REPEATED_OUTPUTS / len(episodes[0].query)))
    steps = _steps_to_choose_from(context.settings.adaptation)

    def stored_questions(episode: _Episode) -> list[str]:
        return [stored.get((episode.number, sample.task, sample.question_id), "") for sample in episode.query]

    def closest_candidate(episode: _Episode, attempt: int) -> list[str]:
        candidates = _candidates_of_episode(generator, episode, steps, context.seed + episode.number + attempt)
        return max(candidates, key=lambda questions: sum(map(eq, questions, stored_questions(episode))))

    def write_again(attempt: int) -> list[str]:
        return [question for episode in chosen for question in closest_candidate(episode, attempt)]

    return Repeatable([question for episode in chosen for question in stored_questions(episode)], write_again)


class _EpisodeRunner:
    """A runner gives the generator up to `at_once` episodes at a time, and keeps each episode's result in `folder`."""

    def __init__(self, generator: QuestionGenerator, context: Context, folder: Path, at_once: int) -> None:
        self._generator = generator
        self._context = context
        self._folder = folder
        self._at_once = at_once
        self._batches = ShrinkingBatches(at_once, "adapting to episodes")

    def run(self, episodes: list[_Episode], name: str, steps: list[int] | None, judge: _Judge) -> list[list[Any]]:
        """Return the judge's result for each episode. The names of the results' files begin with `name`."""

        def judge_batch(batch: Sequence[_Episode]) -> list[list[Any]]:
            candidates_of_episodes = _candidates(self._generator, batch, steps, self._context)
            return list(map(judge, batch, candidates_of_episodes))

        def work(chunk: list[_Episode]) -> list[list[Any]]:
            """Return the lines of each episode's file. The episode's result is the only line."""
            lines_of_files: list[list[Any]] = []
            for results in self._batches.map(judge_batch, chunk):
                lines_of_files += [[result] for result in results]
            if self._batches.size < self._at_once:
                note_at_once(self._context, "adaptation", self._batches.size)
            return lines_of_files

        def files_of(chunk: list[_Episode]) -> list[Path]:
            return [self._folder / f"{name}-{episode.number}-{_digest([episode.number])}.jsonl" for episode in chunk]

        chunks = _chunks(episodes, self._at_once)
        files = [files_of(chunk) for chunk in chunks]
        unit = " episodes" if self._at_once == 1 else f" chunks of {self._at_once} episodes"
        stored_lines = resumable_map(work, chunks, files, "Writing questions", unit)
        return [result for [result] in stored_lines]


def _marks(context: Context, split: str, count: int, shuffle_images: bool) -> dict[str, Any]:
    """Return the fields that go into every prediction, to say how it was made."""
    marks: dict[str, Any] = {}
    if shuffle_images:
        marks.update(SHUFFLED)
    if count > 0:
        episode_rows = context.manifest.table(_EPISODE_TABLES[split], columns=["episode"])
        if count < episode_rows["episode"].nunique():
            marks["subset"] = True
    marks.update(context.marks)
    return marks


def _work_folder(context: Context, key: list[Any], shuffle_images: bool, out: Path) -> Path:
    """Return the hidden folder beside `out` in which the finished episodes wait.

    Its name does not depend on the number of episodes, or on how many are adapted at once.
    """
    if shuffle_images:
        key = [*key, *SHUFFLED]
    adaptation = context.settings.adaptation
    ignored_settings = {"episodes": 0}
    if hasattr(adaptation, "at_once"):
        ignored_settings["at_once"] = 0
    identity = [repr(key), msgspec.structs.replace(adaptation, **ignored_settings)]
    if context.inputs_digest:
        identity.append(context.inputs_digest)
    if out.parent.resolve() != context.folder.resolve():  # another run may predict to the same file
        identity.append(str(context.folder.resolve()))
    return out.with_name(f".{out.stem}-{_digest(identity)}")


def _predictions(
    episodes: list[_Episode], questions_of_episodes: list[list[str]], marks: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield a line of the predictions file for each query."""
    for episode, questions in zip(episodes, questions_of_episodes, strict=True):
        for sample, question in zip(episode.query, questions, strict=True):
            yield {
                "episode": episode.number,
                "question_id": sample.question_id,
                "task": sample.task,
                "question": question,
                **marks,
            }


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:12]


def _unasked(episode: _Episode) -> list[Sample]:
    """Return the episode's queries without their questions, as a generator gets them."""
    return [replace(sample, question="") for sample in episode.query]


def _at_once(generator: QuestionGenerator, example: _Episode) -> int:
    """Return how many episodes like the example the generator gets together.

    A generator gets one episode at a time, unless it generates exactly as `NetworkGenerator` does.
    """
    generator_class = type(generator)
    if generator_class.generate is not NetworkGenerator.generate:
        return 1
    if generator_class.generate_after is not NetworkGenerator.generate_after:
        return 1
    return cast(NetworkGenerator, generator).episodes_at_once(example.support, _unasked(example))


def _chunks(episodes: list[_Episode], most: int) -> list[list[_Episode]]:
    """Cut the episodes into chunks of at most `most` neighbours whose supports have the same size."""
    chunks: list[list[_Episode]] = []
    for _, group in groupby(episodes, lambda episode: len(episode.support)):
        neighbours = list(group)
        for start in range(0, len(neighbours), most):
            chunks.append(neighbours[start : start + most])
    return chunks


def _candidates(
    generator: QuestionGenerator, chunk: Sequence[_Episode], steps: list[int] | None, context: Context
) -> list[list[list[str]]]:
    """Return each episode's candidates: its questions after each number of steps.

    If `steps` is None, an episode's only candidate is what `generate` writes.
    """
    seed = context.seed + chunk[0].number
    if len(chunk) == 1:
        return [_candidates_of_episode(generator, chunk[0], steps, seed)]
    supports = [episode.support for episode in chunk]
    queries = [_unasked(episode) for episode in chunk]
    steps = steps or [context.settings.adaptation.steps]
    by_step = cast(NetworkGenerator, generator).generate_together(steps, supports, queries, seed)
    by_episode = zip(*by_step, strict=True)
    return [list(candidates) for candidates in by_episode]


def _candidates_of_episode(
    generator: QuestionGenerator, episode: _Episode, steps: list[int] | None, seed: int
) -> list[list[str]]:
    """Return one episode's candidates. They are checked, because the generator may be the user's."""
    query = _unasked(episode)
    if steps is None:
        candidates = [generator.generate(episode.support, query, seed)]
    else:
        candidates = list(generator.generate_after(steps, episode.support, query, seed))
    return [checked_texts(questions, len(query), generator, "query") for questions in candidates]


def _ciders(episode: _Episode, candidates: list[list[str]]) -> list[float]:
    return [_cider(questions, episode) for questions in candidates]


def _best(episode: _Episode, candidates: list[list[str]]) -> list[str]:
    """Return the candidate with the best CIDEr, or the earliest of equals. Only `best-test-cider` has several."""
    if len(candidates) > 1:
        return max(candidates, key=lambda questions: _cider(questions, episode))
    return list(candidates[0])


def _cider(questions: list[str], episode: _Episode) -> float:
    return cider(questions, [sample.question for sample in episode.query])


def _with_samples(episodes: Iterable[Episode], context: Context, split: str, shuffle_images: bool) -> list[_Episode]:
    """Return each episode with its support and queries as samples. The control shuffles the images of both."""
    samples = context.reader.read(split)
    if shuffle_images:
        with_other_image = image_shuffler(samples)
        samples = [with_other_image(sample) for sample in samples]
    by_id = {(sample.task, sample.question_id): sample for sample in samples}

    def samples_of(rows: pd.DataFrame) -> list[Sample]:
        return [by_id[key] for key in zip(rows["task"], rows["question_id"], strict=True)]

    return [_Episode(episode.number, samples_of(episode.support), samples_of(episode.query)) for episode in episodes]


def _without_left_out(episodes: list[_Episode], reader: SampleReader) -> list[_Episode]:
    """Return the validation episodes without the duplicates of test images.

    An episode is dropped if it loses all its support, or has fewer than the two queries that CIDEr needs.
    """
    if not reader.left_out:
        return episodes
    remaining = []
    for episode in episodes:
        support = reader.without_left_out("val", episode.support)
        query = reader.without_left_out("val", episode.query)
        if support and len(query) >= 2:
            remaining.append(_Episode(episode.number, support, query))
    if not remaining:
        raise CvbError(
            "No validation episode is left without the duplicates of test images. "
            "Pass --set adaptation.selection=fixed, or train with --keep-duplicates."
        )
    return remaining


def _validation(context: Context, count: int) -> list[_Episode]:
    """Return the manifest's validation episodes. If it has none, they are drawn from the held-out samples."""
    if "val_episodes.parquet" in context.manifest.metadata["files"]:
        stored = _with_samples(context.manifest.episodes("val", limit=count or None), context, "val", False)
        return _without_left_out(stored, context.reader)
    _, held_out = train_and_val(replace(context, training_reader=lambda: context.reader))
    rng = random.Random(0)
    sampler = TaskSampler(held_out)
    episodes: list[_Episode] = []
    for number in range(_DRAWN_EPISODES):
        support_indices, query_indices = sampler.draw(context.settings.tasks, rng)
        support = [held_out[index] for index in support_indices]
        query = [held_out[index] for index in query_indices]
        episodes.append(_Episode(number, support, query))
    return _evenly_spread(episodes, count)
