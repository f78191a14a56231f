"""Warnings on predictions whose official score is likely not the one that the user is after."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.core.errors import counted
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.cleaning import MARKS, clean
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.rules.accuracy import VARIANTS
from benchmark_builder.scoring.statistics.bootstrap import Floats
from benchmark_builder.tables.coded import Coded

_SENTENCE = 3  # words more than the longest reference
_SOME, _MANY = 0.005, 0.1  # of the predictions. Any ordinary file has a few odd ones.
_GAP = 2  # points of accuracy
_SIGNS = re.compile(r"(?<!\w)[-+](?=\.?\d)|[<>]")
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_NOT_LATIN = re.compile("[\u0370-\u1dff\u2c80-\u2dff\u3040-\ud7ff]")


def answer_notes(answers: Answers, references: References) -> list[str]:
    """The warnings that are true of these answers."""
    given, texts, variant, truths = answers.codes >= 0, answers.texts, answers.variant, references.truths
    rows, codes, wrong = answers.rows[given.nonzero()[1]], answers.codes[given], answers.scores[given] == 0

    if not len(codes):
        return []

    def under(variant: str | None) -> Floats:
        return references.key(variant).accuracies(rows, codes, texts)

    def count(among: np.ndarray, test: Callable[[str, Sequence[str]], bool]) -> int:
        """How many of some answers pass a test, which also gets their references."""
        pairs = Counter(zip(codes[among].tolist(), rows[among].tolist(), strict=True)).items()
        return sum(times for (code, row), times in pairs if test(texts[code], truths[row]))

    def each(measure: Callable[[str], object]) -> np.ndarray:
        return np.array(list(map(measure, texts)))[codes]

    verbatim = under(None) > 0
    alike = count(wrong & ~verbatim & ~each(str.isascii), lambda one, its: normalize("NFKC", one) in its)
    floats = count(wrong & each(lambda one: bool(_WHOLE_NUMBER.fullmatch(one))), lambda one, its: one[:-2] in its)
    sentences = (wrong & (each(lambda one: len(clean(one).split())) >= _SENTENCE + references.most_words[rows])).sum()
    erased = count(~wrong & ~verbatim, lambda one, its: _matches_once_erased(one, its, variant))
    notes = {
        f"{counted(alike, 'answer')} in another Unicode form than the reference, so officially wrong.": alike,
        f"{counted(floats, 'answer')} written as 2.0 is for 2, so officially wrong. Store answers as text.": floats,
        f"{counted(sentences, 'answer')} as whole sentences, so officially wrong. Prompt for a single word or phrase; "
        "or for <answer> tags, and pass --clean.": sentences and sentences >= _MANY * len(codes),
    }
    found = _output_notes(Coded(codes, texts), "answer") + [note for note in notes if notes[note]]
    if erased >= _SOME * len(codes):
        found.append(
            f"{counted(erased, 'answer')} scored as right only because normalising erases an article, a sign or a "
            f"symbol. With --accuracy exact, the accuracy over all answers is {100 * under('exact').mean():.2f}."
        )
    if variant != "textvqa" and (lenient := under("textvqa"))[wrong].sum() >= _GAP / 100 * len(codes):
        found.append(
            f"The {variant} accuracy counts differences of case, punctuation or articles here as wrong. With "
            f"--accuracy textvqa, the accuracy over all answers is {100 * lenient.mean():.2f}."
        )
    return found + _copy_note(bool(verbatim.all()), "answer")


def question_notes(questions: Coded[str], references: Collection[str], all_equal: bool) -> list[str]:
    """The warnings that are true of these generated questions, and of the distinct texts of their references."""
    notes = _output_notes(questions, "question")
    foreign = {one for one in chain(questions.values, references) if not one.isascii()}
    if sum(bool(_NOT_LATIN.search(one)) for one in foreign) >= max(1, _MANY * len(references)):
        notes.append("METEOR is for English: its stems, synonyms and weights do not apply to this text.")
    return notes + _copy_note(all_equal, "question")


def _output_notes(texts: Coded[str], kind: str) -> list[str]:
    values, counts = texts.values, np.bincount(texts.codes, minlength=len(texts.values))
    suspects = np.flatnonzero(pc.match_substring_regex(pa.array(values, pa.large_string()), MARKS))
    marked = int(sum(counts[at] for at in suspects.tolist() if clean(values[at]) != values[at].strip()))
    empty = int(counts[[not text.strip() for text in values]].sum())
    notes = {
        f"{counted(marked, kind)} with <think> reasoning, tags, special tokens, brackets or a lead such as "
        '"Answer:", scored as written. --clean removes those.': marked >= _SOME * len(texts),
        f"{counted(empty, f'empty {kind}')}.": empty,
    }
    return [note for note, count in notes.items() if count]


def _copy_note(all_equal: bool, kind: str) -> list[str]:
    note = f"Every {kind} equals its reference. If this column is not the model's output, name that with --column."
    return [note] * all_equal


def _matches_once_erased(answer: str, truths: Sequence[str], variant: str) -> bool:
    """Whether it matches only references that differ from it in a sign, or of which normalising leaves nothing."""
    of_answer, of_truth = VARIANTS[variant](truths)
    matched = {truth.strip().lower() for truth in truths if of_truth(truth) == of_answer(answer)}
    if not of_answer(answer):
        return answer.strip().lower().strip("().") not in {truth.strip("().") for truth in matched}
    return "</" not in answer and all(_SIGNS.findall(truth) != _SIGNS.findall(answer) for truth in matched)
