"""Gives each question the category of its answer."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from benchmark_builder.builds.context import BuildContext
from benchmark_builder.builds.vqg.recipe import AnswerCategories
from benchmark_builder.core.errors import CvbError
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.scoring.rules.normalise import ARTICLES, drop_punctuation, normalise_words, trim
from benchmark_builder.sources.readers import vqa
from benchmark_builder.tables import Columns, cells, read_table

_COLUMNS = Columns({"answer": [], "category": []}, required=[["answer"], ["category"]])


def answer_categories(categories: AnswerCategories, context: BuildContext) -> dict[str, str]:
    """Map each answer to its category: the 16-category file, overridden by the tables in `categories.changes`."""
    known = [*categories.train, *categories.test]

    def category(cell: Any) -> str:
        if (name := cells.keyword(cell)) and name not in known:
            raise ValueError(f"{name!r} is in neither categories.train nor categories.test")
        return name

    listed = vqa.read_categories(context.sources)
    for name in categories.changes:
        table = read_table(context.file("A table in categories.changes", name), _COLUMNS)
        answers = table.column("answer", lambda cell: cells.keyword(cells.identifier(cell)))
        changes: dict[str, str] = {}
        for row, (answer, new) in enumerate(zip(answers, table.column("category", category), strict=True)):
            if changes.setdefault(answer, new) != new:
                raise CvbError(f"{table.place(row)}: {answer!r} is already under {changes[answer]!r}.")
        listed |= changes
    return {answer: category for answer, category in listed.items() if category}


def categorise(rows: pd.DataFrame, categories: Mapping[str, str], funnel: Funnel) -> pd.DataFrame:
    """Add `task`, the category of each row's answer, and drop the rows whose answer has none."""
    codes, distinct = rows["answer"].factorize()
    at = pd.Index(list(categories), dtype="str").get_indexer(distinct)[codes]
    rows = funnel.keep(rows, at >= 0, "categories", "answer has no category")
    return rows.assign(task=pd.array(list(categories.values()), dtype="str").take(at[at >= 0]))


def normalise_answers(rows: pd.DataFrame, categories: Mapping[str, str]) -> pd.DataFrame:
    """Normalise Visual Genome's answers as VQA's are: "A chair." becomes "chair", and "Two." becomes "2".

    Answers that `categories` lists keep their number words, so "None." and "No one." do not become digits.
    """

    def spell(answer: str) -> str:
        words = " ".join(word for word in drop_punctuation(trim(answer)).lower().split() if word not in ARTICLES)
        return words if words in categories else normalise_words(words)

    codes, distinct = rows["answer"].factorize()
    return rows.assign(answer=pd.array(list(map(spell, distinct.tolist())), dtype="str").take(codes))
