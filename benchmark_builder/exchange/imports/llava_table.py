"""Reads LLaVA's prompts and conversations back into questions and answers."""

import re
from collections import Counter
from typing import Any

from benchmark_builder.tables import Table, cells

_ASKER, _ANSWERER = ("human", "user"), ("gpt", "assistant")
_INSTRUCTION = re.compile(r"\s*Answer the question using a single word or phrase\.?\s*\Z")
_OCR = re.compile(r"\nReference OCR tokens?: (.*)\Z")
_GIVEN_ANSWER = re.compile(r'Write one short question .*whose answer is "(.*)"\.', re.DOTALL)


def from_conversations(table: Table, kind: str) -> Table:
    """A row for each question and reply. Where an id has several, they are numbered: `7-1`, `7-2`."""
    turns = table.column("conversations", _turns)
    pairs = [pair for conversation in turns for pair in conversation]
    table = table.take([row for row, conversation in enumerate(turns) for _ in conversation])
    ids = table.column("question_id", cells.identifier)
    totals, seen, numbered = Counter(ids), Counter[str](), []
    for one in ids:
        seen[one] += 1
        numbered.append(f"{one}-{seen[one]}" if totals[one] > 1 else one)
    prompts, replies = zip(*pairs, strict=True)
    if kind == "asking":
        answers = [found[1] if (found := _GIVEN_ANSWER.search(prompt)) else "" for prompt in prompts]
        return table.with_columns(question_id=numbered, question=replies, answer=answers)
    return from_prompts(table.with_columns(question_id=numbered, question=prompts, answer=replies))


def from_prompts(table: Table) -> Table:
    """The table with bare questions: without `<image>`, LLaVA's instruction, and its line of OCR tokens."""
    prompts = [_INSTRUCTION.sub("", one.replace("<image>", "")).strip() for one in table.column("question", cells.text)]
    tokens = [found[1].split(", ") if (found := _OCR.search(one)) else [] for one in prompts]
    table = table.with_columns(question=[_OCR.sub("", one) for one in prompts])
    return table.with_columns(ocr_tokens=tokens) if any(tokens) and "ocr_tokens" not in table else table


def _turns(conversation: Any) -> list[tuple[str, str]]:
    """Each prompt with its reply."""
    if not isinstance(conversation, list) or not all(isinstance(turn, dict) for turn in conversation):
        raise ValueError('must be a list of turns, such as {"from": "human", "value": "What is it?"}')
    spoken = [(cells.keyword(turn.get("from") or turn.get("role")), _text_of(turn)) for turn in conversation]
    speakers, texts = ([turn[at] for turn in spoken if turn[0] != "system"] for at in (0, 1))
    if not texts or len(texts) % 2 or not (set(speakers[::2]) <= {*_ASKER} and set(speakers[1::2]) <= {*_ANSWERER}):
        raise ValueError("must alternate between a turn from human or user and one from gpt or assistant")
    return list(zip(texts[::2], texts[1::2], strict=True))


def _text_of(turn: dict[str, Any]) -> str:
    """A turn's `value` or `content`. Of a list of parts, the text; its images must be in a column of their own."""
    content = turn.get("value", turn.get("content"))
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return cells.text(content)
    if any(part.get(key) for part in content for key in ("image", "image_url", "url", "path")):
        raise ValueError("names an image inside a turn. Put the image into a column of its own, such as images")
    return "\n".join(cells.text(part["text"]) for part in content if part.get("text") is not None)
