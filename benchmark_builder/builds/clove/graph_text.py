"""A scene graph as a list of phrases, and the mask of those that a question is about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from benchmark_builder.builds.clove.plurals import with_plurals
from benchmark_builder.sources.readers.gqa import Objects, Step

_IDS = re.compile(r"\(([\d,\s]+)\)\s*$")
_WORDS = re.compile(r"[^\W_]+")
_RELATING = {"relate", "verify rel", "choose rel"}
_NAMING = {"select", "exist", "and", "or", "choose name", *_RELATING}


@dataclass(frozen=True, slots=True)
class GraphText:
    """One image's scene graph as phrases.

    `items` has each object's name, alone and with its attributes, then the relations. No phrase occurs twice.
    """

    items: list[str]
    objects: Objects
    attributed: dict[str, str]  # by object id

    @classmethod
    def of(cls, objects: Objects) -> "GraphText":
        ordered = sorted(objects.items())
        attributed = {key: _attributed(item.attributes, item.name) for key, item in ordered}
        names = [phrase for key, item in ordered for phrase in (item.name, attributed[key])]
        triples = [
            f"{subject} {relation.name} {target}"
            for (key, item), subject in zip(ordered, attributed.values(), strict=True)
            for relation in item.relations
            if (target := attributed.get(relation.object)) is not None and relation.object != key
        ]
        return cls(list(dict.fromkeys(names + sorted(triples))), objects, attributed)

    def relevant_items(self, program: Sequence[Step], question: str, answer: str) -> list[int]:
        """The indices into `items` of the phrases that a question is about.

        They come from the object ids in its program or, if the graph has none of those, from its words and answer.
        """
        marked = set(self._by_program(program)) or set(self._by_words(f"{question} . {answer}"))
        return sorted(map(self.items.index, marked))

    def _by_program(self, program: Sequence[Step]) -> Iterator[str]:
        """The phrases of the relations that the program follows, and of the other objects that it visits."""
        about: list[list[str]] = []  # the objects that each step yields
        in_triples: set[str] = set()
        for step in program:
            inputs = [key for earlier in step.dependencies if 0 <= earlier < len(about) for key in about[earlier]]
            ids = _IDS.search(step.argument)
            named = [key for key in map(str.strip, ids[1].split(",")) if key in self.objects] if ids else []
            about.append(named if step.operation == "select" or step.operation in _RELATING else inputs)
            if step.operation in _RELATING:
                for subject, relation, target in self._relations(step.argument, inputs, named):
                    in_triples.update((subject, target))
                    yield self._triple(subject, relation, target)
        plain = all(step.operation in _NAMING or step.argument.strip() == "name" for step in program)
        for key in {key for keys in about for key in keys} - in_triples:
            yield self.objects[key].name if plain else self.attributed[key]

    def _relations(self, argument: str, inputs: list[str], named: list[str]) -> list[tuple[str, str, str]]:
        """The (subject id, relation, object id) triples for a step whose argument is `name,relation,role (ids)`.

        If the graph lacks the relation asked about, they are the other relations between the same objects.
        """
        _, relations, role, *_ = [*argument.split(","), "", ""]
        subjects, targets = (named, inputs) if role.startswith("s") else (inputs, named)
        forward = list(self._between(subjects, targets))
        asked = [triple for triple in forward if triple[1] in relations.split("|")]
        if asked or relations.startswith("same "):
            return asked
        return forward or list(self._between(targets, subjects))

    def _by_words(self, text: str) -> Iterator[str]:
        """The phrases of the objects that `text` names, and of the relations between them that it names."""
        spoken = _spaced(text)
        named = [key for key, item in self.objects.items() if _spellings(item.name).search(spoken)]
        yield from (self.attributed[key] for key in named)
        for subject, relation, target in self._between(named, named):
            if _spaced(relation) in spoken:
                yield self._triple(subject, relation, target)

    def _between(self, subjects: list[str], targets: list[str]) -> Iterator[tuple[str, str, str]]:
        for key in subjects:
            for relation in self.objects[key].relations:
                if relation.object in targets and relation.object != key:
                    yield key, relation.name, relation.object

    def _triple(self, subject: str, relation: str, target: str) -> str:
        return f"{self.attributed[subject]} {relation} {self.attributed[target]}"


def ocr_graph(tokens: Sequence[str], answers: Sequence[str]) -> tuple[list[str], list[int]]:
    """A phrase `[OCR] token` for each token, and a mask that is 1 where the token's words occur in an answer."""
    spoken = "|".join(map(_spaced, set(answers)))
    mask = [int(words != "  " and words in spoken) for words in map(_spaced, tokens)]
    return [f"[OCR] {token}" for token in tokens], mask


@lru_cache(1 << 16)
def _attributed(attributes: tuple[str, ...], name: str) -> str:
    return " ".join([*dict.fromkeys(attributes), name])


@cache
def _spellings(name: str) -> re.Pattern[str]:
    return re.compile("|".join(map(_spaced, with_plurals(name))))


@lru_cache(1 << 12)
def _spaced(text: str) -> str:
    """The words with a space on each side, so that `in` matches whole words."""
    return f" {' '.join(_WORDS.findall(text.lower()))} "
