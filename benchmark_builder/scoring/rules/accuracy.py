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
    """Return the VQA challenge's normalisers. Its scorer only trims white space when all references agree."""
    if len(set(map(trim, answers))) > 1:
        return _vqa, _vqa
    return trim, trim


def _vqacl(answers: Sequence[str]) -> tuple[Normaliser, Normaliser]:
    """Return VQACL's normalisers. Its scorer leaves the references as they are when they all agree."""
    if len(set(answers)) > 1:
        return _vqa, _without_punctuation
    return _vqa, str


# Each variant takes a question's references, and returns a normaliser for the prediction and one for the references.
VARIANTS: dict[str, Callable[[Sequence[str]], tuple[Normaliser, Normaliser]]] = {
    "textvqa": lambda answers: (_textvqa, _textvqa),
    "vqa": _vqa_challenge,
    "vqacl": _vqacl,
    "exact": lambda answers: (_exact, _exact),
}


def accuracy(prediction: str, answers: Sequence[str], variant: str) -> float:
    """Return the VQA accuracy of a prediction, from 0 to 1.

    The accuracy is the mean of min(1, matches / 3) over the leave-one-out subsets of the reference `answers`.
    """
    normalise_prediction, normalise_reference = VARIANTS[variant](answers)
    references = [normalise_reference(answer) for answer in answers]
    matches = references.count(normalise_prediction(prediction))
    return accuracy_of_matches(matches, len(answers))


def accuracy_of_matches(matches: int, references: int) -> float:
    """Return the VQA accuracy of a prediction that equals `matches` of its question's `references`."""
    if references == 1:  # a single reference stands for ten equal ones
        return float(matches)
    return (matches * min(3, matches - 1) + (references - matches) * min(3, matches)) / (3 * references)
