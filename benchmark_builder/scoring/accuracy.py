"""The accuracy of one answer, in three dialects."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from benchmark_builder.scoring.normalise import drop_punctuation, respell, tokenise, trim

Normaliser = Callable[[str], str]


@lru_cache(1 << 17)
def _textvqa(text: str) -> str:
    return respell(drop_punctuation(trim(tokenise(text))))


@lru_cache(1 << 17)
def _vqa(text: str) -> str:
    return respell(drop_punctuation(trim(text)))


def _exact(text: str) -> str:
    return text.strip().lower()


# Each dialect picks a normaliser from the references. The VQA challenge hardly normalises when they all agree.
DIALECTS: dict[str, Callable[[Sequence[str]], Normaliser]] = {
    "textvqa": lambda answers: _textvqa,
    "vqa": lambda answers: _vqa if len(set(map(trim, answers))) > 1 else trim,
    "exact": lambda answers: _exact,
}


def accuracy(prediction: str, answers: Sequence[str], dialect: str) -> float:
    """From 0 to 1: the mean of min(1, matches / 3) over the references' leave-one-out subsets."""
    normalise = DIALECTS[dialect](answers)
    matches = list(map(normalise, answers)).count(normalise(prediction))
    if len(answers) == 1:  # stands for ten equal ones
        return float(matches)
    return (matches * min(3, matches - 1) + (len(answers) - matches) * min(3, matches)) / (3 * len(answers))
