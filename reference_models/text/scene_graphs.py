"""Reads the parts back out of a scene graph's phrases."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

OCR = "[OCR]"


class SceneObject(NamedTuple):
    name: str
    attributes: str


class Phrase(NamedTuple):
    things: tuple[SceneObject, ...]  # a single object, or the subject and the object of the relation
    relation: str = ""


def parse(graph: Sequence[str]) -> dict[str, Phrase]:
    """Return the parts of each of a graph's phrases, by the phrase's text. Phrases of OCR tokens are left out.

    A graph also lists each object alone, and that tells where a longer phrase divides. So the shortest phrases are
    read first.
    """
    things: dict[str, SceneObject] = {}
    phrases = {}
    for text in sorted(set(graph), key=lambda text: (len(text), text)):
        words = text.split()
        if not words or OCR in words:
            continue
        phrase = _as_relation(words, things)
        if phrase is None:
            things[text] = _as_object(text, words, things)
            phrase = Phrase((things[text],))
        phrases[text] = phrase
    return phrases


def _as_relation(words: list[str], things: dict[str, SceneObject]) -> Phrase | None:
    """Return the words as a relation between two of the known `things`, or None if they are no such relation."""
    subject_end = _end_of_subject(words, things)
    if subject_end is None:
        return None
    object_start = _start_of_last_thing(words, things, earliest=subject_end + 1)
    if object_start is None:
        return None
    subject = things[" ".join(words[:subject_end])]
    relation = " ".join(words[subject_end:object_start])
    related_object = things[" ".join(words[object_start:])]
    return Phrase((subject, related_object), relation)


def _as_object(text: str, words: list[str], things: dict[str, SceneObject]) -> SceneObject:
    """Return the text as one object. If it ends with one of the known `things`, it has that thing's name."""
    start = _start_of_last_thing(words, things, earliest=1)
    name = text if start is None else things[" ".join(words[start:])].name
    return SceneObject(name, text.removesuffix(name).strip())


def _end_of_subject(words: list[str], things: Collection[str]) -> int | None:
    """Return the index after the longest known thing that begins the words and leaves two words or more, or None."""
    for end in range(len(words) - 2, 0, -1):
        if " ".join(words[:end]) in things:
            return end
    return None


def _start_of_last_thing(words: list[str], things: Collection[str], earliest: int) -> int | None:
    """Return the index, from `earliest` on, of the longest known thing that ends the words, or None."""
    for start in range(earliest, len(words)):
        if " ".join(words[start:]) in things:
            return start
    return None
