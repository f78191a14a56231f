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
# The question types of VQA that occur here. Each type comes before any shorter type that it starts with.
_TYPES = (
    "what color is the",
    "what is the person",
    "what is the",
    "what is",
    "what kind of",
    "what animal is",
    "what time",
    "what",
    "how many",
    "is the",
    "where is the",
    "does the",
    "why is the",
)


class _Pair(NamedTuple):
    question: str
    answer: str
    category: str


def write(root: Path, rng: random.Random) -> None:
    """Write VQA v2, COCO's images, Visual Genome and the file of answer categories under `root`."""
    categories: dict[str, set[str]] = {}

    def ask(number: int) -> list[_Pair]:
        """Return the question on the thing's name and two random others, and note their answers' categories."""
        name_pair, *other_pairs = _pairs(single_object_picture(number))
        pairs = [name_pair, *rng.sample(other_pairs, 2)]
        for pair in pairs:
            categories.setdefault(pair.category, set()).add(pair.answer)
        return pairs

    for split, numbers in COCO.items():
        _write_vqa(root, split, {number: ask(number) for number in numbers})
    _write_genome(root, {number: ask(number) for number in _GENOME})
    save_json(root / "iq/iq_dataset.json", {name: sorted(answers - _UNLISTED) for name, answers in categories.items()})


def _write_vqa(root: Path, split: str, asked: dict[int, list[_Pair]]) -> None:
    """Write one split's images, questions and annotations. `asked` has the questions of each image, by its number."""
    questions = []
    annotations = []
    for number, pairs in asked.items():
        picture = single_object_picture(number)
        save_image(root / f"coco/{split}/COCO_{split}_{number:012d}.jpg", draw(picture))
        vqacl_pairs = list(_for_vqacl(picture)) if split == "val2014" else []
        for position, pair in enumerate(pairs + vqacl_pairs):
            question_id = number * 1000 + position
            questions.append({"question_id": question_id, "image_id": number, "question": pair.question})
            annotations.append(
                {
                    "question_id": question_id,
                    "image_id": number,
                    "multiple_choice_answer": pair.answer,
                    "answers": [{"answer": pair.answer}] * 10,
                    "question_type": _question_type(pair.question),
                }
            )
    save_json(root / f"vqa/v2_OpenEnded_mscoco_{split}_questions.json", {"questions": questions})
    save_json(root / f"vqa/v2_mscoco_{split}_annotations.json", {"annotations": annotations[::-1]})


def _write_genome(root: Path, asked: dict[int, list[_Pair]]) -> None:
    """Write Visual Genome's images and questions. `asked` has the questions of each image, by its number."""
    images = []
    groups = []
    for number, pairs in asked.items():
        image_id = _GENOME_OFFSET + number
        folder = "VG_100K_2" if number % 2 else "VG_100K"
        save_image(root / f"visual_genome/{folder}/{image_id}.jpg", draw(single_object_picture(number)))
        coco_id = number if number in COCO["val2014"] else None
        images.append({"image_id": image_id, "coco_id": coco_id, "url": f"https://example.org/{folder}/{image_id}.jpg"})
        records = [
            {
                "qa_id": image_id * 10 + position,
                "image_id": image_id,
                "question": pair.question,
                "answer": _genome_answer(pair.answer),
            }
            for position, pair in enumerate(pairs)
        ]
        groups.append({"id": image_id, "qas": records})
    save_json(root / "visual_genome/image_data.json", images)
    save_json(root / "visual_genome/question_answers.json", groups)


def _genome_answer(answer: str) -> str:
    """Return the answer as Visual Genome spells it: with a capital, a full stop, and a word for a number."""
    if answer == "1":
        return "One."
    return answer.capitalize() + "."


def _pairs(picture: Picture) -> Iterator[_Pair]:
    """Yield every question, with its answer and category, for a picture of one thing.

    Each category has its own wording, and nearly every question describes the thing, so that VQG needs the image.
    """
    [thing] = picture.things
    place = picture.scene.place
    kind = thing.sort.kind
    the_thing = f"the {thing.size} {thing.color} thing"
    yield _Pair(f"What {kind} is {the_thing}?", thing.name, _KINDS.get(kind, "object"))
    yield _Pair(f"What color is the {thing.size} thing?", thing.color, "color")
    yield _Pair(f"What size is the {thing.color} thing?", thing.size, "attribute")
    yield _Pair(f"What is {the_thing} made of?", thing.material, "material")
    yield _Pair(f"On which side is {the_thing}?", "left" if thing.column == 0 else "right", "spatial")
    yield _Pair(f"In what place is {the_thing}?", place, "location")
    yield _Pair(f"How many {thing.size} {thing.color} things are there?", "1", "count")
    yield _Pair(f"What is next to {the_thing}?", "nothing", "other")
    yield _Pair(f"Is {the_thing} at the top?", "yes" if thing.row == 0 else "no", "binary")
    if place in _PHRASES:
        yield _Pair(f"Where is {the_thing}?", _PHRASES[place], "predicate")
    if thing.sort.use in _ACTIVITIES:
        yield _Pair(f"What is {the_thing} for?", thing.sort.use, "activity")


def _for_vqacl(picture: Picture) -> Iterator[_Pair]:
    """Yield questions of the four VQACL tasks that `_pairs` lacks. Their answers are in none of VQG's categories."""
    [thing] = picture.things
    the_thing = f"the {thing.size} thing"
    yield _Pair(f"Does {the_thing} look like wood?", "it does" if thing.material == "wood" else "not really", "")
    yield _Pair(f"What is the person going to do with {the_thing}?", f"use {thing.name.split()[-1]}", "")
    yield _Pair(f"What kind of material is {the_thing}?", f"plain {thing.material}", "")
    yield _Pair(f"Why is {the_thing} there?", f"for {thing.sort.use}", "")


def _question_type(question: str) -> str:
    for question_type in _TYPES:
        if question.lower().startswith(f"{question_type} "):
            return question_type
    return "none of the above"
