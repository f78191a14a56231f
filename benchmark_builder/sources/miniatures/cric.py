"""A miniature CRIC, on the miniature GQA's images. Like the real one, it splits them its own way."""

import random
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from benchmark_builder.sources.miniatures.files import save_json
from benchmark_builder.sources.miniatures.gqa import IMAGES
from benchmark_builder.sources.miniatures.world import Picture, picture


def write(root: Path, rng: random.Random) -> None:
    records: dict[str, list[dict[str, Any]]] = {"train": [], "val": []}
    for number in chain(*IMAGES.values()):
        records["val" if number % 6 == 0 else "train"] += _questions(picture(number), rng)
    for split, questions in records.items():
        save_json(root / f"cric/{split}_questions.json", questions)


def _questions(one: Picture, rng: random.Random) -> Iterator[dict[str, Any]]:
    for thing in one.things:
        if sum(other.color == thing.color for other in one.things) > 1:
            continue
        needs_fact = rng.random() < 0.8
        program = [
            {"function": "find", "text_input": thing.color, "output": [thing.id]},
            {"function": "query_kg" if needs_fact else "recognition", "text_input": "", "output": []},
        ]
        yield {
            "question_id": thing.id,
            "image_id": one.id,
            "question": f"What is the {thing.color} object{' used for' if needs_fact else ''}?",
            "question_type": "QueryObjKG" if needs_fact else "QueryObjSG",
            "answer": thing.sort.use if needs_fact else thing.name,
            "program": program,
            "sub_graph": {"knowledge_items": [{"triplet": [thing.name, "used for", thing.sort.use]}] * needs_fact},
        }
