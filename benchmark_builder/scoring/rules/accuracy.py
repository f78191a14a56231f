"""The VQA accuracy of one answer, in four variants that differ in how they normalise the text."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from benchmark_builder.scoring.rules.normalise import drop_punctuation, normalise_words, tokenise, trim

Normaliser = Callable[[str], str]


@lru_cache(1 << 17)
def _textvqa(text: str) -> str:
    return normalise_words(drop_punctuation(trim(tokenise(text))))


@lru_cache(1 << 17)
def _vqa(text: str) -> str:
    return normalise_words(drop_punctuation(trim(text)))


_without_punctuation = lru_cache(1 << 17)(drop_punctuation)


def _exact(text: str) -> str:
    return text.strip().lower()


def _vqa_challenge(answers: Sequence[str]) -> tuple[Normaliser, Normaliser]:
    """The VQA challenge's scorer only trims white space when all references agree."""
    return (_vqa, _vqa) if len(set(map(trim, answers))) > 1 else (trim, trim)


# From a question's references to a normaliser for the prediction, and one for the references.
VARIANTS: dict[str, Callable[[Sequence[str]], tuple[Normaliser, Normaliser]]] = {
    "textvqa": lambda answers: (_textvqa, _textvqa),
    "vqa": _vqa_challenge,
    "vqacl": lambda answers: (_vqa, _without_punctuation if len(set(answers)) > 1 else str),
    "exact": lambda answers: (_exact, _exact),
}


def accuracy(prediction: str, answers: Sequence[str], variant: str) -> float:
    """VQA accuracy, from 0 to 1: the mean of min(1, matches / 3) over the leave-one-out subsets of `answers`."""
    for_prediction, for_references = VARIANTS[variant](answers)
    return accuracy_of_matches(list(map(for_references, answers)).count(for_prediction(prediction)), len(answers))


def accuracy_of_matches(matches: int, references: int) -> float:
    if references == 1:  # stands for ten equal ones
        return float(matches)
    return (matches * min(3, matches - 1) + (references - matches) * min(3, matches)) / (3 * references)
