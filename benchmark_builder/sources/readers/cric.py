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
    """Return one row per question, with the columns of GQA's questions and `facts`. The program is in GQA's form."""
    records = read_whole(sources, questions_file(split), list[_Question])
    texts = {
        "question_id": [f"cric:{record.question_id}" for record in records],
        "image_id": [gqa.image_id(str(record.image_id)) for record in records],
        "question": [record.question for record in records],
        "answer": [record.answer for record in records],
        "program": [_program_json(record) for record in records],
    }
    facts = [_triplets(record) for record in records]
    return text_table(**texts).assign(facts=pd.Series(facts, dtype=object))


def _program_json(record: _Question) -> str:
    steps = [_as_gqa(step) for step in record.program]
    return msgspec.json.encode(steps).decode()


def _triplets(record: _Question) -> list[list[str]]:
    facts = record.sub_graph.knowledge_items or []
    return [fact.triplet for fact in facts]


def _as_gqa(step: _Step) -> gqa.Step:
    inputs = step.text_input if isinstance(step.text_input, list) else [step.text_input]
    return gqa.Step(step.function, ",".join(str(item) for item in inputs if item is not None))
