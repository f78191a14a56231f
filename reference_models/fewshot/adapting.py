"""Adapts a trained model to each episode's support, and writes a question for each of its queries."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pandas as pd
import torch

from benchmark_builder import Episode, cider, progress
from reference_models.fewshot.asker import Asker
from reference_models.fewshot.examples import Examples
from reference_models.fewshot.search import search
from reference_models.fewshot.settings import Settings
from reference_models.fewshot.words import Words
from reference_models.json_files import read_lines, write_lines
from reference_models.runtime import log, seed_of

T = TypeVar("T")


@dataclass(frozen=True)
class Adapter:
    model: Asker
    examples: Callable[[pd.DataFrame], Examples]
    words: Words
    settings: Settings
    seed: int

    def questions(self, episode: Episode, after: Sequence[int]) -> Iterator[list[str]]:
        """What a copy of the model asks after each of these numbers of steps. It never sees a query's own question."""
        model, own = deepcopy(self.model), self.settings.adaptation
        support, query = (
            self.examples(rows).batch() for rows in (episode.support, episode.query.drop(columns="question"))
        )
        optimizer = torch.optim.Adam(model.parameters(), own.rate, fused=True)
        for step in range(max(after) + 1):
            torch.manual_seed(seed_of(self.seed, episode.number, step))
            if step:
                optimizer.zero_grad()
                model.train()(support).backward()
                optimizer.step()
            if step in after:
                yield list(map(self.words.text, search(model, query, own.beams, self.settings.model.length).tolist()))

    def write(
        self,
        episodes: list[Episode],
        validation: Callable[[], Iterable[Episode]],
        out: Path,
        key: str,
        marks: Mapping[str, object],
    ) -> None:
        """Finished episodes wait beside `out` until all are there.

        `key` names the model and the manifest. `marks` go into each prediction.
        """
        own = self.settings.adaptation
        digest = hashlib.sha256(msgspec.json.encode([key, msgspec.structs.replace(own, episodes=0)])).hexdigest()
        folder = out.with_name(f".{out.stem}-{digest[:12]}")
        tried = [own.steps] if own.selection == "fixed" else sorted(range(own.steps, 0, -own.every)) or [0]
        if own.selection == "validation":
            scores = self._each(self._some(validation()), "val", folder, lambda episode: self._ciders(episode, tried))
            tried = [tried[np.mean(scores, axis=0).argmax()]]
            log.info(f"The validation episodes choose {tried[0]} steps.")

        chosen = self._some(episodes)
        protocol: dict[str, object] = {**marks, **({"subset": True} if len(chosen) < len(episodes) else {})}
        protocol |= {} if own.selection == "fixed" else {"selection": own.selection}
        asked = self._each(chosen, "test", folder, lambda episode: self._best(episode, tried))
        records = (
            {"episode": episode.number, "question_id": key, "task": task, "question": question} | protocol
            for episode, questions in zip(chosen, asked, strict=True)
            for key, task, question in zip(episode.query["question_id"], episode.query["task"], questions, strict=True)
        )
        write_lines(out, records)
        shutil.rmtree(folder)

    def _ciders(self, episode: Episode, tried: list[int]) -> list[float]:
        return [cider(questions, episode.query["question"].tolist()) for questions in self.questions(episode, tried)]

    def _best(self, episode: Episode, tried: list[int]) -> list[str]:
        """Only the authors' oracle has more than one to choose from. A tie goes to the earliest."""
        found = list(self.questions(episode, tried))
        return max(found, key=lambda one: cider(one, episode.query["question"].tolist())) if found[1:] else found[0]

    def _some(self, episodes: Iterable[Episode]) -> list[Episode]:
        episodes = list(episodes)
        count = min(self.settings.adaptation.episodes, len(episodes)) or len(episodes)
        return [episodes[at * len(episodes) // count] for at in range(count)]

    @staticmethod
    def _each(episodes: list[Episode], name: str, folder: Path, work: Callable[[Episode], list[T]]) -> list[list[T]]:
        results = []
        for episode in progress("Adapting", " episodes", episodes):
            if not (path := folder / f"{name}-{episode.number}.jsonl").exists():
                write_lines(path, work(episode))
            results.append(read_lines(path))
        return results
