"""The types of the CLOVE recipes. Their values, and what each means, are in `splits/`."""

from typing import Annotated

import msgspec

from benchmark_builder.builds.recipes import Count, Positive, Section, Share

_Ratio = Annotated[float, msgspec.Meta(ge=1)]
_Amount = Annotated[float, msgspec.Meta(ge=0)]


class Sizes(Section, frozen=True):
    train: Positive
    val: Count
    test: Positive

    def of(self, split: str) -> int:
        """Return the number of questions that each task should have in `split`."""
        return getattr(self, split)


class Recipe(Section, frozen=True):
    seed: int
    citations: list[str]
    letters: dict[str, Annotated[str, msgspec.Meta(pattern="^[a-z]$")]]
    sizes: Sizes

    def __post_init__(self) -> None:
        if len(set(self.letters.values())) < len(self.letters):
            raise ValueError("two tasks have the same letter")


class TopUp(Section, frozen=True):
    enabled: bool


class Rule(Section, frozen=True):
    """The patterns of operations that put a program into a task (`has`, `but_not`), and those it allows besides."""

    has: list[str]
    but_not: list[str]
    may_have: list[str]


class SceneText(Section, frozen=True):
    non_answers: list[str]


class FunctionRecipe(Recipe, frozen=True):
    top_up: TopUp
    types: str
    programs: dict[str, Rule]
    release_types: dict[str, list[str]]
    scenetext: SceneText

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.types not in ("paper", "release"):
            raise ValueError(f"types must be 'paper' or 'release', not {self.types!r}")


class SceneTopUp(TopUp, frozen=True):
    spare: Positive


class Images(Section, frozen=True):
    skip_missing: bool


class Scenes(Section, frozen=True):
    classifier: str
    min_confidence: Share
    categories: str
    overrides: list[Annotated[str, msgspec.Meta(pattern="^.+=.*$")]]
    model: str
    templates: Annotated[list[Annotated[str, msgspec.Meta(pattern=r"\{\}")]], msgspec.Meta(min_length=1)]
    batch_size: Positive


class Objects(Section, frozen=True):
    min_count: Count
    doubt: Annotated[float, msgspec.Meta(gt=0)]
    frequent: dict[str, list[str]]


class Answers(Section, frozen=True):
    unique_share: Share
    common: list[str]
    sceneless: list[str]


class Smoothing(Section, frozen=True):
    enabled: bool
    head_offset: _Amount
    head_step: _Amount
    head_limit: Annotated[float, msgspec.Meta(ge=0, lt=1)]
    tail_limit: Share
    ratio: _Ratio
    ratio_step: _Amount
    ratio_limit: _Ratio
    margin: _Ratio


class SceneRecipe(Recipe, frozen=True):
    top_up: SceneTopUp
    photos: Images
    scenes: Scenes
    objects: Objects
    answers: Answers
    smoothing: Smoothing
