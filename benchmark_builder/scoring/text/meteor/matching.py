"""Lists every way in which a part of the hypothesis could match a part of the reference."""

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.meteor.lexicon import Lexicon
from benchmark_builder.scoring.text.meteor.paraphrases import Phrases

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)

Span = tuple[int, int]  # start and length
Candidate = tuple[int, tuple[Span, Span]]  # the matcher; the spans in the hypothesis and in the reference


@compiled
def find_candidates(
    sides: tuple[Array, Array], hypothesis: int, reference: int, lexicon: Lexicon, phrases: Phrases, present: Array
) -> list[Candidate]:
    """Return the candidate matches between two sentences, sorted by matcher.

    `sides` holds the words of the sentences whose numbers are `hypothesis` and `reference`.
    Quirk: the matchers ignore each other, so a pair of words can be listed several times.
    """
    candidates = [(EXACT, ((0, 0), (0, 0))) for _ in range(0)]  # empty, of a type that Numba can tell
    hypothesis_words, reference_words = sides
    identical = len(hypothesis_words) == len(reference_words) and (hypothesis_words == reference_words).all()
    key, stem, _, synsets, starts, sketch = lexicon
    for matcher in range(1 if identical else PARAPHRASE):
        for reference_place, reference_word in enumerate(reference_words):
            for hypothesis_place, word in enumerate(hypothesis_words):
                if key[word] == key[reference_word]:
                    fits = matcher == EXACT
                elif matcher == SYNONYM:
                    shared = np.uint64(0)
                    for part in range(4):
                        shared |= sketch[word, part] & sketch[reference_word, part]
                    fits = bool(shared) and _overlap(
                        synsets, starts[word], starts[word + 1], starts[reference_word], starts[reference_word + 1]
                    )
                else:
                    fits = matcher == STEM and stem[word] == stem[reference_word]
                if fits:
                    candidates.append((matcher, ((hypothesis_place, 1), (reference_place, 1))))
    if not identical:
        _add_paraphrases(candidates, reference, hypothesis, True, phrases, present)
        _add_paraphrases(candidates, hypothesis, reference, False, phrases, present)
    return candidates


@compiled
def _overlap(values: Array, left: int, left_end: int, right: int, right_end: int) -> bool:
    """Return whether two sorted stretches of `values` share a value."""
    while left < left_end and right < right_end:
        if values[left] == values[right]:
            return True
        if values[left] < values[right]:
            left += 1
        else:
            right += 1
    return False


@compiled
def _add_paraphrases(
    candidates: list[Candidate], source: int, target: int, from_reference: bool, phrases: Phrases, present: Array
) -> None:
    """Add a candidate for each phrase of the sentence `target` that paraphrases one of the sentence `source`.

    `present` is working space with an entry for each phrase. It is all False before and after.
    """
    occurrences, starts, targets, target_starts = phrases
    target_rows = range(starts[target], starts[target + 1])
    for target_row in target_rows:
        present[occurrences[target_row, 0]] = True
    for source_row in range(starts[source], starts[source + 1]):
        phrase = occurrences[source_row, 0]
        for entry in range(target_starts[phrase], target_starts[phrase + 1]):
            if present[targets[entry]]:
                for target_row in target_rows:
                    if occurrences[target_row, 0] == targets[entry]:
                        source_span = _span(occurrences, source_row)
                        target_span = _span(occurrences, target_row)
                        if from_reference:
                            candidates.append((PARAPHRASE, (target_span, source_span)))
                        else:
                            candidates.append((PARAPHRASE, (source_span, target_span)))
    for target_row in target_rows:
        present[occurrences[target_row, 0]] = False


@compiled
def _span(occurrences: Array, row: int) -> Span:
    return occurrences[row, 1] + 0, occurrences[row, 2] + 0  # the sum widens to the type of the other spans
