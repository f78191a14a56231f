"""A miniature GQA."""

import random
from itertools import count
from pathlib import Path
from typing import Any

from benchmark_builder.sources.miniatures import gqa_questions as ask
from benchmark_builder.sources.miniatures.files import draw, save_image, save_json
from benchmark_builder.sources.miniatures.world import SIDE, Picture, picture

IMAGES = {"train": range(1001, 1601), "val": range(2001, 2161)}

# How many questions of each family a picture has in the balanced files. The rest are in the unbalanced ones only.
_BALANCED = {
    ask.about_objects: 3,
    ask.about_attributes: 3,
    ask.about_relations: 1,
    ask.comparisons: 1,
    ask.conjunctions: 1,
}
_OF_TWO = ("same", "common", "choose larger", "and")

# The structural and the semantic type that GQA gives to each detailed type.
_BROADER_TYPES = {
    "place": ("query", "global"),
    "category": ("query", "cat"),
    "directOf": ("query", "attr"),
    "material": ("query", "attr"),
    "chooseAttr": ("choose", "attr"),
    "relS": ("query", "rel"),
    "twoSame": ("compare", "attr"),
    "twoSameMaterial": ("compare", "attr"),
    "twoCommon": ("compare", "attr"),
    "comparativeChoose": ("compare", "attr"),
    "verifyAttrs": ("logical", "attr"),
}


def write(root: Path, rng: random.Random) -> None:
    ids = (f"{number:08d}" for number in count(1))
    for split, numbers in IMAGES.items():
        pictures = list(map(picture, numbers))
        records: dict[str, dict[str, Any]] = {}
        for one in pictures:
            save_image(root / f"gqa/images/{one.id}.jpg", draw(one))
            for family, balanced in _BALANCED.items():
                questions = list(family(one, rng))
                rng.shuffle(questions)
                records |= {next(ids): _record(one, question, at < balanced) for at, question in enumerate(questions)}
        save_json(root / f"gqa/{split}_sceneGraphs.json", {str(one.id): _graph(one) for one in pictures})
        save_json(root / f"gqa/{split}_balanced_questions.json", {k: v for k, v in records.items() if v["isBalanced"]})
        shards = (
            [f"train_all_questions/train_all_questions_{k}" for k in range(2)]
            if split == "train"
            else ["val_all_questions"]
        )
        for k, name in enumerate(shards):
            save_json(root / f"gqa/{name}.json", dict(list(records.items())[k :: len(shards)]))


def _record(one: Picture, question: ask.Question, balanced: bool) -> dict[str, Any]:
    program = [
        {"operation": operation, "dependencies": _dependencies(operation, at), "argument": argument}
        for at, (operation, argument) in enumerate(question.steps)
    ]
    structural, semantic = _BROADER_TYPES[question.detailed_type]
    return {
        "semantic": program,
        "types": {"structural": structural, "semantic": semantic, "detailed": question.detailed_type},
        "question": question.text,
        "imageId": str(one.id),
        "isBalanced": balanced,
        "groups": {"global": None, "local": None},
        "answer": question.answer,
        "annotations": {"answer": {}, "question": {}, "fullAnswer": {}},
    }


def _dependencies(operation: str, at: int) -> list[int]:
    if operation == "select":
        return []
    return [at - 2, at - 1] if operation.startswith(_OF_TWO) else [at - 1]


def _graph(one: Picture) -> dict[str, Any]:
    objects = {}
    for thing in one.things:
        left, top, side = thing.box
        relations = [{"object": other.id, "name": name} for other in one.things if (name := thing.relation_to(other))]
        objects[thing.id] = {
            "name": thing.name,
            "attributes": [thing.size, thing.color, thing.material],
            "relations": relations,
            "x": left,
            "y": top,
            "w": side,
            "h": side,
        }
    return {"width": SIDE, "height": SIDE, "objects": objects}
