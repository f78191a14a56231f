"""A scene graph as a list of phrases, and the mask of those that a question is about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from benchmark_builder.builds.clove.plurals import with_plurals
from benchmark_builder.sources.readers.gqa import Objects, Step

_IDS = re.compile(r"\(([\d,\s]+)\)\s*$")
_WORDS = re.compile(r"[^\W_]+")
_RELATING = {"relate", "verify rel", "choose rel"}  # the operations that follow a relation
_NAMING = {"select", "exist", "and", "or", "choose name", *_RELATING}  # the operations that need no attribute


@dataclass(frozen=True, slots=True)
class GraphText:
    """One image's scene graph as phrases.

    `items` has each object's name, alone and with its attributes, then the relations. No phrase occurs twice.
    """

    items: list[str]
    objects: Objects
    attributed: dict[str, str]  # each object's attributes and name, by object id

    @classmethod
    def of(cls, objects: Objects) -> "GraphText":
        """Return the phrases of the scene graph that has these objects."""
        ordered = sorted(objects.items())
        attributed: dict[str, str] = {}
        names: list[str] = []
        for object_id, scene_object in ordered:
            attributed[object_id] = _attributed(scene_object.attributes, scene_object.name)
            names.append(scene_object.name)
            names.append(attributed[object_id])
        triples: list[str] = []
        for object_id, scene_object in ordered:
            subject = attributed[object_id]
            for relation in scene_object.relations:
                target = attributed.get(relation.object)
                if target is not None and relation.object != object_id:
                    triples.append(f"{subject} {relation.name} {target}")
        distinct_phrases = list(dict.fromkeys(names + sorted(triples)))
        return cls(distinct_phrases, objects, attributed)

    def relevant_items(self, program: Sequence[Step], question: str, answer: str) -> list[int]:
        """Return the indices into `items` of the phrases that a question is about.

        The phrases come from the object ids in the program. If the graph has none of those ids, the phrases come from
        the words of the question and of the answer.
        """
        phrases = set(self._by_program(program))
        if not phrases:
            phrases = set(self._by_words(f"{question} . {answer}"))
        return sorted(map(self.items.index, phrases))

    def _by_program(self, program: Sequence[Step]) -> Iterator[str]:
        """Yield the phrases of the relations that the program follows, and of the other objects that it visits."""
        step_results: list[list[str]] = []  # the ids of the objects that each step yields
        visited: set[str] = set()
        in_triples: set[str] = set()
        for step in program:
            inputs: list[str] = []
            for earlier in step.dependencies:
                if 0 <= earlier < len(step_results):
                    inputs += step_results[earlier]
            named = self._named_ids(step.argument)
            if step.operation == "select" or step.operation in _RELATING:
                step_results.append(named)
                visited.update(named)
            else:
                step_results.append(inputs)
            if step.operation in _RELATING:
                for subject, relation, target in self._relations(step.argument, inputs, named):
                    in_triples.update((subject, target))
                    yield self._triple(subject, relation, target)
        needs_only_names = all(step.operation in _NAMING or step.argument.strip() == "name" for step in program)
        for object_id in visited - in_triples:
            yield self.objects[object_id].name if needs_only_names else self.attributed[object_id]

    def _named_ids(self, argument: str) -> list[str]:
        """Return the ids in the brackets at the end of a step's argument, without those that the graph lacks."""
        match = _IDS.search(argument)
        if match is None:
            return []
        listed_ids = map(str.strip, match[1].split(","))
        return [object_id for object_id in listed_ids if object_id in self.objects]

    def _relations(self, argument: str, inputs: list[str], named: list[str]) -> list[tuple[str, str, str]]:
        """Return the (subject id, relation, object id) triples for a step with the argument `name,relation,role (ids)`.

        If the graph lacks the relation asked about, the triples are the other relations between the same objects.
        """
        fields = argument.split(",")
        relations = fields[1] if len(fields) > 1 else ""
        role = fields[2] if len(fields) > 2 else ""
        if role.startswith("s"):
            subjects = named
            targets = inputs
        else:
            subjects = inputs
            targets = named
        forward = list(self._between(subjects, targets))
        asked_names = relations.split("|")
        asked = [(subject, name, target) for subject, name, target in forward if name in asked_names]
        if asked or relations.startswith("same "):
            return asked
        return forward or list(self._between(targets, subjects))

    def _by_words(self, text: str) -> Iterator[str]:
        """Yield the phrases of the objects that `text` names, and of the relations between them that it names."""
        words = _spaced(text)
        named = []
        for object_id, scene_object in self.objects.items():
            if _spellings(scene_object.name).search(words):
                named.append(object_id)
                yield self.attributed[object_id]
        for subject, relation, target in self._between(named, named):
            if _spaced(relation) in words:
                yield self._triple(subject, relation, target)

    def _between(self, subjects: list[str], targets: list[str]) -> Iterator[tuple[str, str, str]]:
        """Yield (subject id, relation, object id) for each relation from one of `subjects` to one of `targets`."""
        for subject in subjects:
            for relation in self.objects[subject].relations:
                if relation.object in targets and relation.object != subject:
                    yield subject, relation.name, relation.object

    def _triple(self, subject: str, relation: str, target: str) -> str:
        return f"{self.attributed[subject]} {relation} {self.attributed[target]}"


def ocr_graph(tokens: Sequence[str], answers: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return a phrase `[OCR] token` for each token, and a mask that is 1 where the token's words occur in an answer."""
    answer_words = "|".join(map(_spaced, set(answers)))
    mask = []
    for token in tokens:
        words = _spaced(token)
        is_in_an_answer = not words.isspace() and words in answer_words
        mask.append(int(is_in_an_answer))
    return [f"[OCR] {token}" for token in tokens], mask


@lru_cache(1 << 16)
def _attributed(attributes: tuple[str, ...], name: str) -> str:
    """Return the distinct attributes and then the name, as in "small red ball"."""
    return " ".join([*dict.fromkeys(attributes), name])


@cache
def _spellings(name: str) -> re.Pattern[str]:
    """Return a pattern that finds the name, or a plural of it, in a text from `_spaced`."""
    return re.compile("|".join(map(_spaced, with_plurals(name))))


@lru_cache(1 << 12)
def _spaced(text: str) -> str:
    """Return the text's words in lower case with a space on each side, so that `in` matches whole words."""
    return f" {' '.join(_WORDS.findall(text.lower()))} "
