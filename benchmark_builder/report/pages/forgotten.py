"""Error analysis: the questions that a run knew after their own task, and had lost by the end."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.references import References

_KNOWN = 50  # the accuracy from which an answer counts as right
_ANSWERS_SHOWN = 5


@dataclass(frozen=True)
class Change:
    """The answer from the stage of `task` on."""

    task: str
    answer: str
    is_right: bool


@dataclass(frozen=True)
class Forgotten:
    task: str
    known: int
    lost: int
    instead: list[tuple[str, int]]  # the most frequent final answers to the lost questions, with their counts
    examples: dict[int, list[Change]]  # by row of the split


def forgotten(answers: Answers, references: References, examples: int) -> list[Forgotten]:
    """For each task but the last that was tested after its own stage and in the end. `examples` are for each."""
    order, last, found = answers.order or [], answers.stages - 1, []
    texts = [*answers.texts, ""]  # the code -1 is no answer
    for stage, task in enumerate(order[:-1]):
        tested = (answers.task_of == stage) & ~np.isnan(answers.scores[[stage, last]]).any(axis=0)
        known = tested & (answers.scores[stage] >= _KNOWN)
        lost = np.flatnonzero(known & (answers.scores[last] < _KNOWN))
        instead = Counter(texts[code] for code in answers.codes[last, lost]).most_common(_ANSWERS_SHOWN)
        one_per_image = lost[np.unique(references.images[answers.rows[lost]], return_index=True)[1]]
        drawn = np.random.default_rng(0).permutation(one_per_image)[:examples]
        shown = {int(answers.rows[at]): _changes(answers, texts, at, stage) for at in drawn}
        found += [Forgotten(task, int(known.sum()), len(lost), instead, shown)] * bool(tested.any())
    return found


def _changes(answers: Answers, texts: list[str], question: int, first: int) -> list[Change]:
    changes: list[Change] = []
    for stage, task in list(enumerate(answers.order or []))[first:]:
        text, score = texts[answers.codes[stage, question]], answers.scores[stage, question]
        if not np.isnan(score) and (not changes or changes[-1].answer != text):
            changes.append(Change(task, text, bool(score >= _KNOWN)))
    return changes
