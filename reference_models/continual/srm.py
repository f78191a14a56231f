"""The Symbolic Replay Model (the paper's section 4.2): from a prompt to a graph, a question and an answer."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmark_builder import progress
from reference_models.continual.language import ANS, EOS, PAD, QUE, SEP, Language, question_and_answer
from reference_models.continual.method import Stage


@dataclass(frozen=True)
class Story:
    """What it learns from, and what it makes. `related` are the items that the question is about."""

    task: str
    related: tuple[str, ...]
    others: tuple[str, ...]
    question: str
    answers: tuple[str, ...]


def read_stories(stage: Stage, tasks: Sequence[str]) -> list[Story]:
    """From the training rows, with their ground-truth graphs."""
    columns = ["task", "scene_graph", "scene_graph_mask", "question", "answers"]
    rows = stage.manifest.table("train", tasks=tasks, columns=columns).to_numpy()
    return [
        Story(task, tuple(graph[mask == 1]), tuple(graph[mask == 0]), question, tuple(answers))
        for task, graph, mask, question, answers in rows
    ]


class ReplayModel(Language):
    def __init__(self, stage: Stage) -> None:
        super().__init__(
            stage, lambda: [item for one in read_stories(stage, stage.order) for item in one.related + one.others]
        )
        self._sgp = stage.settings.sgp

    def loss(self, stories: list[Story], rng: random.Random) -> Tensor:
        asking, graphs = [], []
        for story in stories:
            related = _some(story.related, self._sgp.graph_items, rng)
            graph = related + _some(story.others, self._sgp.graph_items - len(related), rng)
            start = self.start(story.task)
            asking.append(
                self.ids(f"{start}{SEP.join(related)}{QUE}{story.question}{ANS}{rng.choice(story.answers)}{EOS}")
            )
            graphs.append(self.ids(f"{start}{''.join(item + SEP for item in graph)}{EOS}"))
        # Padding is on the right, where no earlier token can see it.
        ids = self.padded(asking)
        loss = self.token_loss(self._hidden(ids), ids, self.after(QUE, ids))
        if self._sgp.graph_replay:
            ids = self.padded(graphs)
            loss = loss + self.settings.scene_weight * self.token_loss(
                self._hidden(ids), ids, torch.ones_like(ids).bool()
            )
        return loss

    def replay(self, task: str, prompts: Sequence[Sequence[str]], wanted: int) -> list[Story]:
        """Up to `wanted` stories that pass the filter, in the order of the prompts."""
        stories: list[Story] = []
        done = 0
        with progress(f"Replaying {task}", " samples", total=wanted) as bar:
            while len(stories) < wanted and done < len(prompts):
                batch = prompts[done : done + min(self.settings.batch_size, 8 + wanted - len(stories))]
                done += len(batch)
                stories += (new := self._stories(task, batch))
                bar.update(len(new))
        return stories[:wanted]

    def _stories(self, task: str, prompts: Sequence[Sequence[str]]) -> list[Story]:
        """Two separate decodes: the question never sees the completed graph."""
        sgp, openings = self._sgp, [self.start(task) + SEP.join(prompt) for prompt in prompts]
        asked = self._continue([opening + QUE for opening in openings], self.settings.qa_tokens)
        graphs = [""] * len(prompts)
        if sgp.graph_replay:
            search = {"num_beams": sgp.beams, "no_repeat_ngram_size": sgp.no_repeat, "early_stopping": sgp.beams > 1}
            graphs = self._continue([opening + SEP for opening in openings], sgp.graph_tokens, **search)
        stories = []
        for prompt, text, graph in zip(prompts, asked, graphs, strict=True):
            if (pair := question_and_answer(text)) and QUE not in graph and ANS not in graph:
                items = [item.strip() for item in graph.partition(EOS)[0].split(SEP)[:-1]]
                others = tuple(filter(None, items))[: max(0, sgp.graph_items + 1 - len(prompt))]
                stories.append(Story(task, tuple(prompt), others, pair[0], (pair[1],)))
        return stories

    def _continue(self, openings: list[str], tokens: int, **search: object) -> list[str]:
        distinct = list(dict.fromkeys(openings))  # decoding is not sampled, and prompts repeat
        ids = self.padded(list(map(self.ids, distinct)), side="left")
        new = self.generate(tokens, input_ids=ids, attention_mask=ids != self.id(PAD), do_sample=False, **search)
        texts = dict(zip(distinct, map(self.text, new), strict=True))
        return [texts[opening] for opening in openings]

    def _hidden(self, ids: Tensor) -> Tensor:
        return self.gpt.transformer(ids, use_cache=False).last_hidden_state


def _some(items: Sequence[str], most: int, rng: random.Random) -> list[str]:
    return [items[at] for at in sorted(rng.sample(range(len(items)), min(most, len(items))))]
