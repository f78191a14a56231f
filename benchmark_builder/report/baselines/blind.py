"""Blind baselines: predictions made without the image, as a reference point for a model's score."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import fsum
from typing import Any

import numpy as np
import pandas as pd

from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.questions.schema import EPISODE_TABLES
from benchmark_builder.report.baselines.question_only import classify
from benchmark_builder.scoring.tokens.tokenising import tokenise

_MAX_ANSWERS = 200  # per task

Records = list[dict[str, Any]]


def blind_baselines(
    manifest: Manifest,
    split: str,
    episodes: Collection[int] | None = None,
    novel_group: str | None = None,
    rows: Collection[int] | None = None,
    first_task: str | None = None,
) -> dict[str, Records]:
    """Each baseline's prediction records for `split`, by the baseline's name.

    They learn from the training rows or an episode's support set, and a manifest that has neither gets none. A
    `novel_group` is left out of the training rows of every task but the `first_task`, which is by default the
    manifest's first. With `episodes`, or with `rows` (positions in the split), only those are predicted.
    """
    columns = ["question_id", "task", "question", "answer"]
    train, asked = (manifest.table(name, columns=columns) for name in ("train", split))
    if rows is not None:
        asked = asked.iloc[sorted(rows)]
    if novel_group:
        seen = manifest.table("train", columns=["group"])["group"] != novel_group
        train = train[seen | (train["task"] == (first_task or next(iter(manifest.tasks))))]
    if manifest.kind == "asking" and manifest._has(table := EPISODE_TABLES.get(split, "")):
        members = manifest.table(table).merge(asked, on=["task", "question_id"])
        members = members if episodes is None else members[members["episode"].isin(list(episodes))]
        support = members[members["role"] == "support"].groupby(["episode", "task"])["question"]
        queries = members.loc[members["role"] == "query", ["episode", "task", "question_id"]]
        return {
            name: queries.join(support.agg(choose), on=["episode", "task"]).to_dict("records")
            for name, choose in _QUESTION_CHOICES.items()
        }
    if asked.empty or not set(asked["task"].unique()) <= set(train["task"].unique()):
        return {}

    ids = asked[["question_id", "task"]]
    if manifest.kind == "asking":
        return {
            name: ids.join(train.groupby("task")["question"].agg(choose), on="task").to_dict("records")
            for name, choose in _QUESTION_CHOICES.items()
        }
    frequent = train.groupby("task")["answer"].agg(lambda answers: answers.mode()[0])
    guesses = [_from_the_question(train[train["task"] == task], its) for task, its in asked.groupby("task")]
    return {
        "Most frequent answer": ids.join(frequent, on="task").to_dict("records"),
        "Question only": ids.assign(answer=pd.concat(guesses)).to_dict("records"),
    }


def _most_typical(questions: Sequence[str]) -> str:
    """The most frequent question, tokenised. Ties are usual among ten, and go to the one with the commonest words."""
    tokenised = sorted(tuple(tokenise(question)) for question in questions)
    whole, words = Counter(tokenised), Counter(word for tokens in tokenised for word in set(tokens))
    return " ".join(
        max(whole, key=lambda tokens: (whole[tokens], sum(map(words.__getitem__, tokens)) / (len(tokens) or 1)))
    )


def _consensus(questions: Sequence[str]) -> str:
    """The question that shares most n-grams with the others: by the cosine of their sets, summed over n from 1 to 4."""
    tokenised = sorted(tuple(tokenise(question)) for question in questions)
    agreement = np.zeros(len(tokenised))
    for n in range(1, 5):
        ngrams = [{tokens[at : at + n] for at in range(len(tokens) - n + 1)} for tokens in tokenised]
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for own in ngrams:
            for ngram in own:
                totals[ngram] += len(own) ** -0.5
        agreement += [fsum(map(totals.__getitem__, own)) * len(own) ** -0.5 - 1 if own else 0 for own in ngrams]
    return " ".join(tokenised[agreement.round(9).argmax()])


_QUESTION_CHOICES = {"Most frequent question": _most_typical, "Consensus question": _consensus}


def _from_the_question(train: pd.DataFrame, asked: pd.DataFrame) -> pd.Series:
    """An answer for each row of `asked`, from a linear classifier on tf-idf of the words and bigrams of `train`."""
    learnt = train["answer"].value_counts().sort_index().nlargest(_MAX_ANSWERS).index
    train = train[train["answer"].isin(learnt)]
    if len(learnt) < 2 or not train["question"].str.contains(r"\w\w").any():
        return pd.Series(learnt[0], asked.index)
    found = classify(train["question"].tolist(), learnt.get_indexer(train["answer"]), asked["question"].tolist())
    return pd.Series(learnt[found], asked.index)
