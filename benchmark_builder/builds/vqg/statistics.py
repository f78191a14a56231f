"""Figures for the data card."""

from typing import Any

import pandas as pd


def variety(rows: pd.DataFrame) -> dict[str, Any]:
    """The numbers of `questions` and distinct `answers`, and the paper's `variety`: distinct QA pairs per answer."""
    answers = rows["answer"].nunique()
    pairs = len(rows) - int(rows.duplicated(["question", "answer"]).sum())
    return {"questions": len(rows), "answers": answers, "variety": pairs / max(answers, 1)}


def breakdown(rows: pd.DataFrame) -> dict[str, Any]:
    """The numbers of images and questions per category and per source."""
    images = pd.Series(rows["image_id"].factorize()[0], rows.index)

    def sizes(key: str) -> dict[str, dict[str, Any]]:
        return images.groupby(rows[key]).agg(photos="nunique", questions="size").to_dict("index")

    shares = rows.groupby(["task", "source"]).size()
    categories = {task: row | {"sources": shares[task].to_dict()} for task, row in sizes("task").items()}
    return {"categories": categories, "sources": sizes("source")}
