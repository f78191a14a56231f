"""The prompt database: graph items drawn by their frequency in a task, by that task's rule. It holds no question."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby
from math import log1p

from reference_models.continual.replay.srm import ReplayRecord
from reference_models.text.scene_graphs import OCR, Phrase, parse

_COMMONEST = 5000
_TRIES = 20
# The logical task's prompts share an attribute: a colour, a material or a shape, at these odds.
_ATTRIBUTES = {
    "white black gray red green blue yellow brown orange pink purple silver tan beige gold": 10,
    "wood wooden metal plastic glass brick concrete leather stone cloth paper steel porcelain": 5,
    "round square rectangular triangular octagonal": 1,
}

Prompt = tuple[str, ...]


class _Items:
    """A task's question-related items."""

    def __init__(self, records: Sequence[ReplayRecord], facts: Iterable[Sequence[str]], rng: random.Random) -> None:
        useful = sorted({tuple(fact) for fact in facts if "a type of" not in " ".join(fact)})
        self.rng, self._by_subject = rng, {subject: list(its) for subject, its in groupby(useful, lambda fact: fact[0])}
        stated = {" ".join(fact) for fact in facts}
        counts = Counter(item for record in records for item in record.related if item not in stated)
        counts = counts or Counter(item for record in records for item in record.others)
        self.counts = dict(counts.most_common(_COMMONEST))
        self.parts: dict[str, Phrase] = {}
        for record in records:
            if any(item in self.counts and item not in self.parts for item in record.related or record.others):
                self.parts |= parse([item for item in record.related + record.others if item not in stated])
        self._facts_about: dict[frozenset[str], list[tuple[str, ...]]] = {}
        self._pools: dict[object, tuple[list[str], list[float]]] = {}

    def draw(self, key: object = None, fits: Callable[[str], bool] = bool) -> Prompt:
        """One of the items that fit, or none. `key` names the test, so that it is made once."""
        if key not in self._pools:
            items = list(filter(fits, self.counts))
            self._pools[key] = items, list(accumulate(log1p(self.counts[item]) for item in items))
        items, weights = self._pools[key]
        return tuple(self.rng.choices(items, cum_weights=weights)) if items else ()

    def names(self, item: str) -> list[str]:
        return [thing.name for thing in self.parts[item].things] if item in self.parts else []

    def facts_about(self, item: str) -> list[tuple[str, ...]]:
        """The facts whose subject holds one of the item's names, in their order."""
        if (names := frozenset(self.names(item))) not in self._facts_about:
            subjects = (subject for subject in self._by_subject if any(name in subject for name in names))
            self._facts_about[names] = [fact for subject in subjects for fact in self._by_subject[subject]]
        return self._facts_about[names]

    def attributes(self, item: str) -> list[str]:
        phrase = self.parts.get(item)
        return phrase.things[0].attributes.split() if phrase and not phrase.relation else []


def _attribute(items: _Items) -> Prompt:
    return items.draw("attributed", lambda item: bool(items.attributes(item)))


def _relation(items: _Items) -> Prompt:
    [first] = items.draw()
    name = items.rng.choice(items.names(first) or [""])
    pair = (first, *items.draw(("name", name), lambda item: name in items.names(item)))
    fits = len(set(pair)) == 2 and all(" " in item for item in pair) and not all(" to " in item for item in pair)
    return pair if fits else ()


def _logical(items: _Items) -> Prompt:
    [kind] = items.rng.choices(list(_ATTRIBUTES), list(_ATTRIBUTES.values()))
    words = set(kind.split())
    for first in items.draw(kind, lambda item: not words.isdisjoint(items.attributes(item))):
        shared = items.rng.choice([word for word in items.attributes(first) if word in words])
        [second] = items.draw(("attribute", shared), lambda item: shared in items.attributes(item))  # noqa: B023
        if second != first:
            return first, second
    return ()


def _knowledge(items: _Items) -> Prompt:
    [item] = items.draw()
    facts = items.facts_about(item)
    return (" ".join(items.rng.choice(facts)), item) if facts else ()


def _scene_text(items: _Items) -> Prompt:
    return items.draw(OCR, lambda item: OCR in item)


_RULES = {
    "attribute": _attribute,
    "relation": _relation,
    "logical": _logical,
    "knowledge": _knowledge,
    "scenetext": _scene_text,
}


def draw_prompts(
    records: Sequence[ReplayRecord], facts: Sequence[Sequence[str]], count: int, rng: random.Random
) -> list[Prompt]:
    """A task without a rule gets single items, and so does a draw that its rule keeps rejecting."""
    items, rule = _Items(records, facts, rng), _RULES.get(records[0].task, _Items.draw)
    if not items.counts:
        return []
    return [next(filter(None, (rule(items) for _ in range(_TRIES))), ()) or items.draw() for _ in range(count)]
