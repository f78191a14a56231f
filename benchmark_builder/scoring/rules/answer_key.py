"""`accuracy` for many answers at once."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.scoring.rules.accuracy import VARIANTS, Normaliser, accuracy_of_matches
from benchmark_builder.scoring.statistics.bootstrap import Floats

Integers = NDArray[np.intp]


class AnswerKey:
    """The normalised answers that earn credit on each question. A `variant` of None normalises nothing."""

    def __init__(self, truths: Sequence[Sequence[str]], variant: str | None) -> None:
        self._numbers: dict[str, int] = {}  # of the normalised references, from 1
        normalisers, kinds, credits = dict[Normaliser, int](), [], {}
        for row, answers in enumerate(truths):
            for_prediction, for_references = VARIANTS[variant](answers) if variant else (str, str)
            kinds.append(normalisers.setdefault(for_prediction, len(normalisers)))
            for text, matches in Counter(map(for_references, answers)).items():
                number = self._numbers.setdefault(text, len(self._numbers) + 1)
                credits[row << 32 | number] = accuracy_of_matches(matches, len(answers))
        self._normalisers, self._kinds = list(normalisers), np.array(kinds)
        keys = sorted(credits)
        self._keys, self._credits = np.array(keys), np.array([credits[key] for key in keys])

    def accuracies(self, rows: Integers, codes: Integers, texts: Sequence[str]) -> Floats:
        """From 0 to 1, of the answer `texts[codes[i]]` to the question `rows[i]`."""
        numbers = np.array(
            [[self._numbers.get(normalise(text), 0) for text in texts] for normalise in self._normalisers]
        )
        keys = rows.astype(np.int64) << 32 | numbers[self._kinds[rows], codes]
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._credits[at], 0)

    def normalised(self, row: int, text: str) -> str:
        """The answer as it is compared with this question's references."""
        return self._normalisers[self._kinds[row]](text)
