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
    """Write CRIC's two files of questions under `root`."""
    records: dict[str, list[dict[str, Any]]] = {"train": [], "val": []}
    for number in chain.from_iterable(IMAGES.values()):
        split = "val" if number % 6 == 0 else "train"
        records[split].extend(_questions(picture(number), rng))
    for split, questions in records.items():
        save_json(root / f"cric/{split}_questions.json", questions)


def _questions(image: Picture, rng: random.Random) -> Iterator[dict[str, Any]]:
    """Yield a question about each thing whose colour no other thing in the image has."""
    for thing in image.things:
        if sum(other.color == thing.color for other in image.things) > 1:
            continue
        needs_fact = rng.random() < 0.8
        facts: list[dict[str, list[str]]] = []
        if needs_fact:
            question = f"What is the {thing.color} object used for?"
            question_type = "QueryObjKG"
            answer = thing.sort.use
            last_function = "query_kg"
            facts.append({"triplet": [thing.name, "used for", thing.sort.use]})
        else:
            question = f"What is the {thing.color} object?"
            question_type = "QueryObjSG"
            answer = thing.name
            last_function = "recognition"
        program = [
            {"function": "find", "text_input": thing.color, "output": [thing.id]},
            {"function": last_function, "text_input": "", "output": []},
        ]
        yield {
            "question_id": thing.id,
            "image_id": image.id,
            "question": question,
            "question_type": question_type,
            "answer": answer,
            "program": program,
            "sub_graph": {"knowledge_items": facts},
        }
