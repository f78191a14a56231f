"""The prompt database: graph items drawn by their frequency in a task, by that task's rule. It holds no question."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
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
    """This holds a task's question-related graph items, to draw prompts from."""

    def __init__(self, records: Sequence[ReplayRecord], facts: Iterable[Sequence[str]], rng: random.Random) -> None:
        self.rng = rng
        useful_facts = sorted({tuple(fact) for fact in facts if "a type of" not in " ".join(fact)})
        self._by_subject: dict[str, list[tuple[str, ...]]] = {}
        for fact in useful_facts:
            self._by_subject.setdefault(fact[0], []).append(fact)
        fact_texts = {" ".join(fact) for fact in facts}

        counts: Counter[str] = Counter()
        for record in records:
            counts.update(item for item in record.related if item not in fact_texts)
        if not counts:
            counts = Counter(item for record in records for item in record.others)
        self.counts = dict(counts.most_common(_COMMONEST))

        self.parts: dict[str, Phrase] = {}
        for record in records:
            candidates = record.related or record.others
            if any(item in self.counts and item not in self.parts for item in candidates):
                self.parts |= parse([item for item in record.related + record.others if item not in fact_texts])
        self._facts_about: dict[frozenset[str], list[tuple[str, ...]]] = {}
        self._pools: dict[object, tuple[list[str], list[float]]] = {}

    def draw(self, key: object = None, fits: Callable[[str], bool] = bool) -> Prompt:
        """Return a prompt of one random item that `fits`, or an empty prompt if no item fits.

        `key` names the test `fits`, so that the items are tested only once.
        """
        if key not in self._pools:
            items = [item for item in self.counts if fits(item)]
            cumulative_weights = list(accumulate(log1p(self.counts[item]) for item in items))
            self._pools[key] = (items, cumulative_weights)
        items, cumulative_weights = self._pools[key]
        if not items:
            return ()
        return tuple(self.rng.choices(items, cum_weights=cumulative_weights))

    def names(self, item: str) -> list[str]:
        """Return the names of the things that the item is about."""
        if item not in self.parts:
            return []
        return [thing.name for thing in self.parts[item].things]

    def facts_about(self, item: str) -> list[tuple[str, ...]]:
        """Return the facts whose subject holds one of the item's names, in sorted order."""
        names = frozenset(self.names(item))
        if names not in self._facts_about:
            facts: list[tuple[str, ...]] = []
            for subject, subject_facts in self._by_subject.items():
                if any(name in subject for name in names):
                    facts += subject_facts
            self._facts_about[names] = facts
        return self._facts_about[names]

    def attributes(self, item: str) -> list[str]:
        """Return the attributes of the item's thing. An item that states a relation has none."""
        phrase = self.parts.get(item)
        if not phrase or phrase.relation:
            return []
        return phrase.things[0].attributes.split()


def _attribute(items: _Items) -> Prompt:
    """Draw an item that has an attribute."""
    return items.draw("attributed", lambda item: bool(items.attributes(item)))


def _relation(items: _Items) -> Prompt:
    """Draw two different items about things of the same name. Return an empty prompt if the pair does not fit."""
    [first] = items.draw()
    name = items.rng.choice(items.names(first) or [""])
    pair = (first, *items.draw(("name", name), lambda item: name in items.names(item)))
    are_different = len(set(pair)) == 2
    are_phrases = all(" " in item for item in pair)
    both_have_to = all(" to " in item for item in pair)
    if are_different and are_phrases and not both_have_to:
        return pair
    return ()


def _logical(items: _Items) -> Prompt:
    """Draw two different items that share an attribute. Return an empty prompt if the draw fails."""
    [kind] = items.rng.choices(list(_ATTRIBUTES), list(_ATTRIBUTES.values()))
    words = set(kind.split())
    drawn = items.draw(kind, lambda item: not words.isdisjoint(items.attributes(item)))
    if not drawn:
        return ()
    [first] = drawn
    shared = items.rng.choice([word for word in items.attributes(first) if word in words])
    [second] = items.draw(("attribute", shared), lambda item: shared in items.attributes(item))
    if second == first:
        return ()
    return first, second


def _knowledge(items: _Items) -> Prompt:
    """Draw an item and a fact about it. Return an empty prompt if the item has no fact."""
    [item] = items.draw()
    facts = items.facts_about(item)
    if not facts:
        return ()
    return " ".join(items.rng.choice(facts)), item


def _scene_text(items: _Items) -> Prompt:
    """Draw an item that has an OCR token."""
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
    """Return `count` prompts, drawn by the rule of the records' task. A task without a rule gets single items."""
    items = _Items(records, facts, rng)
    rule = _RULES.get(records[0].task, _Items.draw)
    if not items.counts:
        return []
    return [_draw_by_rule(items, rule) for _ in range(count)]


def _draw_by_rule(items: _Items, rule: Callable[[_Items], Prompt]) -> Prompt:
    """Return a prompt that follows the rule, or a single item if the rule keeps rejecting its draws."""
    for _ in range(_TRIES):
        prompt = rule(items)
        if prompt:
            return prompt
    return items.draw()
