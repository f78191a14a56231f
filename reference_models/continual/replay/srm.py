"""The Symbolic Replay Model (the paper's section 4.2): from a prompt to a graph, a question and an answer."""

import random
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from benchmark_builder import progress
from reference_models.continual.replay.language_model import ANS, EOS, QUE, SEP, ReplayLM, Targets, question_and_answer
from reference_models.data.samples import Sample
from reference_models.devices.runtime import seed_of
from reference_models.interfaces.method import Stage
from reference_models.storage.json_files import read_lines, write_lines

_MOST_RELATED = 2
_FUNCTION_WORDS = {"a", "an", "the", "to", "of", "on", "in", "is", "are", "at", "with"}
_SAVE_EVERY = 60  # seconds


@dataclass(frozen=True)
class ReplayRecord:
    """A graph, question and answer, real or generated. `related` are the graph's items that the question is about."""

    task: str
    related: tuple[str, ...]
    others: tuple[str, ...]
    question: str
    answers: tuple[str, ...]


def read_records(stage: Stage, tasks: Sequence[str]) -> list[ReplayRecord]:
    """These tasks' training rows as records, with their ground-truth graphs or their predicted ones."""
    if stage.settings.sgp.graphs == "predicted":
        return [_with_predicted_graph(sample) for task in tasks for sample in stage.training[task]]
    columns = ["task", "scene_graph", "scene_graph_mask", "question", "answers"]
    rows = training_rows(stage, tasks, columns).to_numpy()
    return [
        ReplayRecord(task, tuple(graph[mask == 1]), tuple(graph[mask == 0]), question, tuple(answers))
        for task, graph, mask, question, answers in rows
    ]


def training_rows(stage: Stage, tasks: Sequence[str], columns: list[str]) -> pd.DataFrame:
    """These columns of the rows that the run trains on in these tasks: so not those of a held-out group."""
    rows = stage.manifest.table("train", tasks=tasks, columns=list(dict.fromkeys(["task", "question_id", *columns])))
    allowed = {(one.task, one.question_id) for task in tasks for one in stage.training[task]}
    return rows.loc[[key in allowed for key in zip(rows["task"], rows["question_id"], strict=True)], columns]


def _with_predicted_graph(sample: Sample) -> ReplayRecord:
    """The sample as a record. The items that share most words with its question and answers count as related."""
    asked = _content_words(" ".join([sample.question, *sample.answers]))
    fit = {item: (len(words & asked), -len(words - asked)) for item in sample.graph for words in [_content_words(item)]}
    best = max(fit.values(), default=None)
    related = [item for item in fit if fit[item] == best][:_MOST_RELATED] if best and best[0] else sample.graph[:1]
    others = tuple(item for item in sample.graph if item not in related)
    return ReplayRecord(sample.task, tuple(related), others, sample.question, sample.answers)


def _content_words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.lower()) if word not in _FUNCTION_WORDS}


class ReplayModel(ReplayLM[ReplayRecord]):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._sgp = stage.settings.sgp

    def texts(self, stage: Stage, tasks: Sequence[str]) -> list[str]:
        items = [item for one in read_records(stage, tasks) for item in one.related + one.others]
        return super().texts(stage, tasks) + items

    def collate(self, records: list[ReplayRecord], rng: random.Random) -> list[tuple[Tensor, Targets]]:
        """The ids and targets of the questions with their answers; and those of the graphs, if they are replayed."""
        asking, graphs = [], []
        for record in records:
            related = _some(record.related, self._sgp.graph_items, rng)
            graph = related + _some(record.others, self._sgp.graph_items - len(related), rng)
            start = self.start(record.task)
            asking.append(
                self.ids(f"{start}{SEP.join(related)}{QUE}{record.question}{ANS}{rng.choice(record.answers)}{EOS}")
            )
            graphs.append(self.ids(f"{start}{''.join(item + SEP for item in graph)}{EOS}"))
        # Padding is on the right, where no earlier token can see it.
        parts = [(self.padded(asking), QUE), (self.padded(graphs), None)][: 1 + self._sgp.graph_replay]
        return [(ids, self.targets(ids, after)) for ids, after in parts]

    def loss(self, batch: list[tuple[Tensor, Targets]]) -> Tensor:
        words = self.gpt.get_input_embeddings()
        asking, *graph = (self.token_loss(self.hidden(words(ids)), targets) for ids, targets in batch)
        return asking + self.settings.scene_weight * sum(graph)

    def replay(
        self, task: str, prompts: Sequence[Sequence[str]], wanted: int, seed: int, saved: Path
    ) -> list[ReplayRecord]:
        """Up to `wanted` records that pass the filter, in the order of the prompts.

        Unless decoding is sampled, equal prompts are decoded once. The texts are kept at `saved`, for resuming.
        """
        sampled = self._sgp.top_k > 0
        keys = [(at * sampled, self.start(task) + SEP.join(prompt)) for at, prompt in enumerate(prompts)]
        decoded = {tuple(key): texts for key, texts in read_lines(saved)} if saved.exists() else {}
        waiting = (key for key in dict.fromkeys(keys) if key not in decoded)
        records: list[ReplayRecord] = []
        saved_at, before = time.monotonic(), len(decoded)
        with progress(f"Replaying {task}", " samples", total=wanted) as bar:
            for prompt, key in zip(prompts, keys, strict=True):
                if len(records) == wanted:
                    break
                if key not in decoded:
                    if time.monotonic() - saved_at > _SAVE_EVERY:
                        write_lines(saved, decoded.items())
                        saved_at = time.monotonic()
                    batch = list(islice(waiting, min(self.settings.batch_size, 8 + wanted - len(records))))
                    torch.manual_seed(seed_of(seed, key))
                    decoded |= zip(batch, self._decode([opening for _, opening in batch]), strict=True)
                if record := self._record(task, prompt, *decoded[key]):
                    records.append(record)
                    bar.update()
        if len(decoded) > before:
            write_lines(saved, decoded.items())
        return records

    def _decode(self, openings: list[str]) -> list[tuple[str, str]]:
        """For each opening, the text of a question with its answer, and of a graph. The two are decoded apart."""
        sgp, asked = self._sgp, self._continue([opening + QUE for opening in openings], self.settings.qa_tokens)
        graphs = [""] * len(openings)
        if sgp.graph_replay:
            search = {"beams": sgp.beams, "no_repeat": sgp.no_repeat}
            graphs = self._continue([opening + SEP for opening in openings], sgp.graph_tokens, **search)
        return list(zip(asked, graphs, strict=True))

    def _record(self, task: str, prompt: Sequence[str], asked: str, graph: str) -> ReplayRecord | None:
        """The decoded texts as a record, or None if they are malformed."""
        if not (pair := question_and_answer(asked)) or QUE in graph or ANS in graph:
            return None
        items = [item.strip() for item in graph.partition(EOS)[0].split(SEP)[:-1]]
        others = tuple(filter(None, items))[: max(0, self._sgp.graph_items + 1 - len(prompt))]
        return ReplayRecord(task, tuple(prompt), others, pair[0], (pair[1],))

    def _continue(self, openings: list[str], tokens: int, **search: int) -> list[str]:
        """Sampling makes questions varied, but would make answers wrong."""
        ids = self.padded(list(map(self.ids, openings)), side="left")
        return self.generate(ids, tokens, None, top_k=self._sgp.top_k, greedy_after=self.id(ANS), **search)


def _some(items: Sequence[str], most: int, rng: random.Random) -> list[str]:
    return [items[at] for at in sorted(rng.sample(range(len(items)), min(most, len(items))))]
