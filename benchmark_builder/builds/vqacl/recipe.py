"""The types of VQACL's recipe. Its values, and what each means, are in `splits/vqacl.toml`."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import msgspec

from benchmark_builder.builds.recipes import Count, Section
from benchmark_builder.manifest.metadata import AccuracyVariant


class MovedToAction(Section, frozen=True):
    question_types: list[str]
    words: list[str]
    first: Count


class Images(Section, frozen=True):
    keep_ungrouped: bool


class Scoring(Section, frozen=True):
    accuracy: AccuracyVariant
    six_tasks: list[str]


class VqaclRecipe(Section, frozen=True):
    seed: int
    letters: dict[str, Annotated[str, msgspec.Meta(pattern="^[a-z]$")]]
    question_types: dict[str, list[str]]
    moved_to_action: MovedToAction
    splits: dict[str, list[str]]
    groups: dict[str, list[Count]]
    images: Images
    scoring: Scoring

    def __post_init__(self) -> None:
        for name in ("letters", "question_types", "splits", "groups"):
            _refuse_repeats(name, getattr(self, name).values())
        if unknown_tasks := [task for task in self.scoring.six_tasks if task not in self.letters]:
            raise ValueError(f"scoring.six_tasks has {unknown_tasks[0]!r}, which is no task")
        types = [kind for kinds in (*self.question_types.values(), *self.splits.values()) for kind in kinds]
        words = [*types, *self.moved_to_action.question_types, *self.moved_to_action.words]
        if odd := [word for word in words if word != " ".join(word.lower().split())]:
            raise ValueError(f"write {odd[0]!r} in lower case, with single spaces")


def _refuse_repeats(name: str, lists: Iterable[Iterable[object]]) -> None:
    counts = Counter(item for items in lists for item in set(items))
    if repeated := [item for item, count in counts.items() if count > 1]:
        raise ValueError(f"[{name}] has {repeated[0]!r} in two places")
