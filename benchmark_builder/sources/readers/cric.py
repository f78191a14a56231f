"""CRIC: questions that need common-sense facts. Written from descriptions, and not tested on the official files."""

from typing import Any

import msgspec
import pandas as pd

from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import gqa
from benchmark_builder.sources.records import Record, read_whole, text_table


class _Step(Record):
    function: str
    text_input: Any = None


class _Fact(Record):
    triplet: list[str]


class _SubGraph(Record):
    knowledge_items: list[_Fact] | None = None


class _Question(Record):
    question_id: str
    image_id: int
    question: str
    answer: str
    program: list[_Step]
    sub_graph: _SubGraph


def questions_file(split: str) -> str:
    return f"cric/{split}_questions.json"


def read_questions(sources: Sources, split: str) -> pd.DataFrame:
    """The columns of GQA's questions, with the program in GQA's form, and `facts`."""
    records = read_whole(sources, questions_file(split), list[_Question])
    texts = {
        "question_id": [f"cric:{record.question_id}" for record in records],
        "image_id": [gqa.image_id(str(record.image_id)) for record in records],
        "question": [record.question for record in records],
        "answer": [record.answer for record in records],
        "program": [msgspec.json.encode(list(map(_as_gqa, record.program))).decode() for record in records],
    }
    facts = [[fact.triplet for fact in record.sub_graph.knowledge_items or []] for record in records]
    return text_table(**texts).assign(facts=pd.Series(facts, dtype=object))


def _as_gqa(step: _Step) -> gqa.Step:
    inputs = step.text_input if isinstance(step.text_input, list) else [step.text_input]
    return gqa.Step(step.function, ",".join(str(item) for item in inputs if item is not None))
