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
_OF_TWO = ("same", "common", "choose larger", "and")  # the operations that use the results of two steps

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
    """Write GQA's images, scene graphs and questions under `root`."""
    question_ids = (f"{number:08d}" for number in count(1))
    for split, numbers in IMAGES.items():
        images = [picture(number) for number in numbers]
        records: dict[str, dict[str, Any]] = {}
        for image in images:
            save_image(root / f"gqa/images/{image.id}.jpg", draw(image))
            for family, balanced_count in _BALANCED.items():
                questions = list(family(image, rng))
                rng.shuffle(questions)
                for position, question in enumerate(questions):
                    records[next(question_ids)] = _record(image, question, balanced=position < balanced_count)
        save_json(root / f"gqa/{split}_sceneGraphs.json", {str(image.id): _graph(image) for image in images})
        _save_questions(root, split, records)


def _save_questions(root: Path, split: str, records: dict[str, dict[str, Any]]) -> None:
    """Save the split's file of balanced questions, and its files of all questions."""
    balanced = {question_id: record for question_id, record in records.items() if record["isBalanced"]}
    save_json(root / f"gqa/{split}_balanced_questions.json", balanced)
    if split == "train":
        shard_names = [f"train_all_questions/train_all_questions_{shard}" for shard in range(2)]
    else:
        shard_names = ["val_all_questions"]
    entries = list(records.items())
    for shard, name in enumerate(shard_names):
        save_json(root / f"gqa/{name}.json", dict(entries[shard :: len(shard_names)]))


def _record(image: Picture, question: ask.Question, balanced: bool) -> dict[str, Any]:
    program = [
        {"operation": operation, "dependencies": _dependencies(operation, position), "argument": argument}
        for position, (operation, argument) in enumerate(question.steps)
    ]
    structural, semantic = _BROADER_TYPES[question.detailed_type]
    return {
        "semantic": program,
        "types": {"structural": structural, "semantic": semantic, "detailed": question.detailed_type},
        "question": question.text,
        "imageId": str(image.id),
        "isBalanced": balanced,
        "groups": {"global": None, "local": None},
        "answer": question.answer,
        "annotations": {"answer": {}, "question": {}, "fullAnswer": {}},
    }


def _dependencies(operation: str, position: int) -> list[int]:
    """Return the positions of the steps whose results the step at `position` uses."""
    if operation == "select":
        return []
    if operation.startswith(_OF_TWO):
        return [position - 2, position - 1]
    return [position - 1]


def _graph(image: Picture) -> dict[str, Any]:
    objects = {}
    for thing in image.things:
        left, top, side = thing.box
        relations = []
        for other in image.things:
            relation = thing.relation_to(other)
            if relation:
                relations.append({"object": other.id, "name": relation})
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
