"""A miniature VQA v2 and Visual Genome, which share some images, and their answer categories."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmark_builder.sources.miniatures.files import draw, save_image, save_json
from benchmark_builder.sources.miniatures.world import Picture, single_object_picture

COCO = {"train2014": range(1, 901), "val2014": range(901, 1401)}
_GENOME = range(1201, 1601)  # the first half is in COCO too, under these numbers
_GENOME_OFFSET = 500_000

# As in the real 16-category file, most things are just objects, and people are animals.
_KINDS = {"food": "food", "animal": "animal", "person": "animal", "shape": "shape", "time": "time", "stuff": "stuff"}
_PHRASES = {"street": "on street", "park": "at park", "field": "in field"}
_ACTIVITIES = {
    "walking",
    "running",
    "playing",
    "working",
    "sleeping",
    "eating",
    "drinking",
    "reading",
    "flying",
    "surfing",
}
_UNLISTED = {"whiteboard"}  # for `cvb propose` to find
# Those of VQA's question types that occur here, each before any that it starts with.
_TYPES = "what color is the, what is the person, what is the, what is, what kind of, what animal is, what time, what, "
_TYPES += "how many, is the, where is the, does the, why is the"


class _Pair(NamedTuple):
    question: str
    answer: str
    category: str


def write(root: Path, rng: random.Random) -> None:
    categories: dict[str, set[str]] = {}

    def ask(number: int) -> list[_Pair]:
        name, *others = _pairs(single_object_picture(number))
        for pair in (pairs := [name, *rng.sample(others, 2)]):
            categories.setdefault(pair.category, set()).add(pair.answer)
        return pairs

    for split, numbers in COCO.items():
        questions, annotations = [], []
        for number in numbers:
            save_image(root / f"coco/{split}/COCO_{split}_{number:012d}.jpg", draw(single_object_picture(number)))
            more = _for_vqacl(single_object_picture(number)) if split == "val2014" else ()
            for at, pair in enumerate([*ask(number), *more]):
                ids = {"question_id": number * 1000 + at, "image_id": number}
                questions.append(ids | {"question": pair.question})
                answers = {"multiple_choice_answer": pair.answer, "answers": [{"answer": pair.answer}] * 10}
                annotations.append(ids | answers | {"question_type": _question_type(pair.question)})
        save_json(root / f"vqa/v2_OpenEnded_mscoco_{split}_questions.json", {"questions": questions})
        save_json(root / f"vqa/v2_mscoco_{split}_annotations.json", {"annotations": annotations[::-1]})

    _write_genome(root, {number: ask(number) for number in _GENOME})
    save_json(root / "iq/iq_dataset.json", {name: sorted(answers - _UNLISTED) for name, answers in categories.items()})


def _write_genome(root: Path, asked: dict[int, list[_Pair]]) -> None:
    images, groups = [], []
    for number, pairs in asked.items():
        key, folder = _GENOME_OFFSET + number, "VG_100K_2" if number % 2 else "VG_100K"
        save_image(root / f"visual_genome/{folder}/{key}.jpg", draw(single_object_picture(number)))
        coco = number if number in COCO["val2014"] else None
        images.append({"image_id": key, "coco_id": coco, "url": f"https://example.org/{folder}/{key}.jpg"})
        answers = [{"1": "One"}.get(pair.answer, pair.answer.capitalize()) + "." for pair in pairs]
        qas = [
            {"qa_id": key * 10 + at, "image_id": key, "question": pair.question, "answer": answer}
            for at, (pair, answer) in enumerate(zip(pairs, answers, strict=True))
        ]
        groups.append({"id": key, "qas": qas})
    save_json(root / "visual_genome/image_data.json", images)
    save_json(root / "visual_genome/question_answers.json", groups)


def _pairs(picture: Picture) -> Iterator[_Pair]:
    """Every question, answer and category for a picture of one thing.

    Each category has its own wording, and nearly every question describes the thing, so that VQG needs the image.
    """
    [thing], place = picture.things, picture.scene.place
    it, kind = f"the {thing.size} {thing.color} thing", thing.sort.kind
    yield _Pair(f"What {kind} is {it}?", thing.name, _KINDS.get(kind, "object"))
    yield _Pair(f"What color is the {thing.size} thing?", thing.color, "color")
    yield _Pair(f"What size is the {thing.color} thing?", thing.size, "attribute")
    yield _Pair(f"What is {it} made of?", thing.material, "material")
    yield _Pair(f"On which side is {it}?", ("left", "right")[thing.column], "spatial")
    yield _Pair(f"In what place is {it}?", place, "location")
    yield _Pair(f"How many {thing.size} {thing.color} things are there?", "1", "count")
    yield _Pair(f"What is next to {it}?", "nothing", "other")
    yield _Pair(f"Is {it} at the top?", "no" if thing.row else "yes", "binary")
    if place in _PHRASES:
        yield _Pair(f"Where is {it}?", _PHRASES[place], "predicate")
    if thing.sort.use in _ACTIVITIES:
        yield _Pair(f"What is {it} for?", thing.sort.use, "activity")


def _for_vqacl(picture: Picture) -> Iterator[_Pair]:
    """Questions of the four VQACL tasks that `_pairs` has none of. Their answers are in no category of VQG's."""
    [thing] = picture.things
    it = f"the {thing.size} thing"
    yield _Pair(f"Does {it} look like wood?", "it does" if thing.material == "wood" else "not really", "")
    yield _Pair(f"What is the person going to do with {it}?", f"use {thing.name.split()[-1]}", "")
    yield _Pair(f"What kind of material is {it}?", f"plain {thing.material}", "")
    yield _Pair(f"Why is {it} there?", f"for {thing.sort.use}", "")


def _question_type(question: str) -> str:
    return next((kind for kind in _TYPES.split(", ") if question.lower().startswith(f"{kind} ")), "none of the above")
