"""Computes the VQA accuracy of many answers at once."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.scoring.rules.accuracy import VARIANTS, Normaliser, accuracy_of_matches
from benchmark_builder.scoring.statistics.bootstrap import Floats

Integers = NDArray[np.intp]


class AnswerKey:
    """An answer key holds the normalised answers that earn credit on each question.

    `truths` has each question's references. A `variant` of None normalises nothing.
    """

    def __init__(self, truths: Sequence[Sequence[str]], variant: str | None) -> None:
        self._numbers: dict[str, int] = {}  # of the normalised references, from 1
        normaliser_numbers: dict[Normaliser, int] = {}
        normaliser_of_row: list[int] = []
        credits: dict[int, float] = {}  # by a key that joins a row and a reference's number
        for row, answers in enumerate(truths):
            normalise_prediction, normalise_reference = VARIANTS[variant](answers) if variant else (str, str)
            normaliser_of_row.append(normaliser_numbers.setdefault(normalise_prediction, len(normaliser_numbers)))
            for text, matches in Counter(map(normalise_reference, answers)).items():
                number = self._numbers.setdefault(text, len(self._numbers) + 1)
                credits[row << 32 | number] = accuracy_of_matches(matches, len(answers))
        self._normalisers = list(normaliser_numbers)
        self._normaliser_of_row = np.array(normaliser_of_row)
        keys = sorted(credits)
        self._keys = np.array(keys)
        self._credits = np.array([credits[key] for key in keys])

    def accuracies(self, rows: Integers, codes: Integers, texts: Sequence[str]) -> Floats:
        """Return, for each `i`, the accuracy from 0 to 1 of the answer `texts[codes[i]]` to the question `rows[i]`."""
        numbers = np.array(
            [[self._numbers.get(normalise(text), 0) for text in texts] for normalise in self._normalisers]
        )
        keys = rows.astype(np.int64) << 32 | numbers[self._normaliser_of_row[rows], codes]
        positions = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[positions] == keys, self._credits[positions], 0)

    def normalised(self, row: int, text: str) -> str:
        """Return the answer `text` as it is compared with the references of the question `row`."""
        normalise = self._normalisers[self._normaliser_of_row[row]]
        return normalise(text)
