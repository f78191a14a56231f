"""Every question that can be asked of a miniature picture, with its program in GQA's form."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from benchmark_builder.sources.miniatures.world import Picture, Thing, world


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    steps: list[tuple[str, str]]  # operation and argument
    detailed_type: str  # GQA's `types.detailed`


def about_objects(picture: Picture, rng: random.Random) -> Iterator[Question]:
    """Yield questions on the name of each thing that is the only one of its kind, and sometimes one on the place."""
    if rng.random() < 0.2:
        yield Question("Which place is it?", picture.scene.place, [("select", "scene"), ("query", "place")], "place")
    for thing in picture.things:
        kind = thing.sort.kind
        if sum(other.sort.kind == kind for other in picture.things) == 1:
            select = ("select", f"{kind} ({thing.id})")
            yield Question(f"What kind of {kind} is shown?", thing.name, [select, ("query", "name")], "category")
            yield Question(f"Which {kind} is in the picture?", thing.name, [select, ("query", "name")], "category")
            yield Question(f"What is the {kind} called?", thing.name, [select, ("query", "name")], "category")


def about_attributes(picture: Picture, rng: random.Random) -> Iterator[Question]:
    """Yield questions on each thing's colour, material and size."""
    for thing in picture.things:
        steps = [_select(thing), ("query", "color")]
        yield Question(f"What color is the {thing.name}?", thing.color, steps, "directOf")
        steps = [_select(thing), ("query", "material")]
        yield Question(f"What is the {thing.name} made of?", thing.material, steps, "material")
        steps = [_select(thing), ("choose size", "large|small")]
        yield Question(f"Is the {thing.name} large or small?", thing.size, steps, "chooseAttr")


def about_relations(picture: Picture, rng: random.Random) -> Iterator[Question]:
    """Yield questions on what is beside, above or below a thing, which they identify by its name or its colour."""
    for thing, other in permutations(picture.things, 2):
        relation = thing.relation_to(other)
        if not relation:
            continue
        ask = [("relate", f"_,{relation},s ({thing.id})"), ("query", "name")]
        yield Question(f"What is {relation} the {other.name}?", thing.name, [_select(other), *ask], "relS")
        if sum(candidate.color == other.color for candidate in picture.things) == 1:
            find = [("select", f"thing ({other.id})"), ("filter color", other.color)]
            yield Question(f"What is {relation} the {other.color} thing?", thing.name, [*find, *ask], "relS")


def comparisons(picture: Picture, rng: random.Random) -> Iterator[Question]:
    """Yield questions that compare the colour, material or size of two things."""
    for first, second in permutations(picture.things, 2):
        select_both = [_select(first), _select(second)]
        pair = f"the {first.name} and the {second.name}"
        shared = [feature for feature in ("color", "material") if getattr(first, feature) == getattr(second, feature)]
        if "color" in shared or rng.random() < 0.2:
            feature = "color"
            detailed_type = "twoSame"
        else:
            feature = "material"
            detailed_type = "twoSameMaterial"
        steps = [*select_both, (f"same {feature}", "")]
        yield Question(f"Do {pair} have the same {feature}?", _yes(feature in shared), steps, detailed_type)
        if len(shared) == 1 and first.size != second.size:
            yield Question(f"What do {pair} have in common?", shared[0], [*select_both, ("common", "")], "twoCommon")
        if first.size != second.size and rng.random() < 0.3:
            larger = first if first.size == "large" else second
            text = f"Which is larger, the {first.name} or the {second.name}?"
            yield Question(text, larger.name, [*select_both, ("choose larger", "")], "comparativeChoose")


def conjunctions(picture: Picture, rng: random.Random) -> Iterator[Question]:
    """Yield a question with `and`. It fits no CLOVE-function task, so that the build has something to drop."""
    thing = rng.choice(picture.things)
    [random_colour] = rng.sample(list(world().colours), 1)
    colour = rng.choice([thing.color, random_colour])
    steps = [_select(thing), ("verify color", f"{colour} "), ("verify size", thing.size), ("and", "")]
    yield Question(f"Is the {thing.name} {colour} and {thing.size}?", _yes(colour == thing.color), steps, "verifyAttrs")


def _select(thing: Thing) -> tuple[str, str]:
    return "select", f"{thing.name} ({thing.id})"


def _yes(truth: bool) -> str:
    return "yes" if truth else "no"
