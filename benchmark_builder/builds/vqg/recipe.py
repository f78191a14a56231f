"""The types of the few-shot VQG recipes. Their values, and what each means, are in `splits/`."""

from benchmark_builder.builds.recipes import Count, Positive, Section, Share


class Categories(Section, frozen=True):
    train: list[str]
    test: list[str]

    def __post_init__(self) -> None:
        in_both = {name.lower() for name in self.train} & {name.lower() for name in self.test}
        if in_both:
            raise ValueError(f"{', '.join(sorted(in_both))} cannot be in both train and test")
        for name in (*self.train, *self.test):
            if name != name.strip().lower():
                raise ValueError(f"write {name!r} in lower case")


class AnswerCategories(Categories, frozen=True):
    changes: list[str]


class Splits(Section, frozen=True):
    val_share: Share


class DisjointSplits(Splits, frozen=True):
    floor: Count
    floor_share: Share


class Images(Section, frozen=True):
    required: bool
    excluded: list[str]


class Episodes(Section, frozen=True):
    ways: Positive
    shots: Positive
    queries: Positive
    runs: Count
    val_runs: Count
    released: str = ""


class Paper(Section, frozen=True):
    answers: int
    variety: float
    questions: dict[str, int] = {}  # noqa: RUF012


class Recipe(Section, frozen=True):
    seed: int
    citations: list[str]
    categories: Categories
    splits: Splits
    photos: Images
    episodes: Episodes
    paper: Paper


class Vqg16Recipe(Recipe, frozen=True):
    categories: AnswerCategories


class Vqg23Recipe(Recipe, frozen=True):
    categories: AnswerCategories
    splits: DisjointSplits


class Visual7wRecipe(Recipe, frozen=True):
    splits: DisjointSplits
