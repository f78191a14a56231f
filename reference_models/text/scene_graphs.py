"""Reads the parts back out of a scene graph's phrases."""

from collections.abc import Sequence
from typing import NamedTuple

OCR = "[OCR]"


class SceneObject(NamedTuple):
    name: str
    attributes: str


class Phrase(NamedTuple):
    things: tuple[SceneObject, ...]  # one; or subject and object
    relation: str = ""


def parse(graph: Sequence[str]) -> dict[str, Phrase]:
    """A graph also lists each object alone, and that tells where a longer phrase divides."""
    things: dict[str, SceneObject] = {}
    phrases = {}
    for text in sorted(set(graph), key=lambda text: (len(text), text)):
        words = text.split()
        if not words or OCR in words:
            continue
        head = next((cut for cut in range(len(words) - 2, 0, -1) if " ".join(words[:cut]) in things), 0)
        tail = next((cut for cut in range(head + 1, len(words)) if " ".join(words[cut:]) in things), 0)
        if head and tail:
            ends = things[" ".join(words[:head])], things[" ".join(words[tail:])]
            phrases[text] = Phrase(ends, " ".join(words[head:tail]))
        else:
            name = next((name for cut in range(1, len(words)) if (name := " ".join(words[cut:])) in things), text)
            name = things[name].name if name in things else name
            things[text] = SceneObject(name, text.removesuffix(name).strip())
            phrases[text] = Phrase((things[text],))
    return phrases
