"""Warnings on predictions whose official score is likely not the one that the user is after."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from unicodedata import normalize

from benchmark_builder.errors import counted
from benchmark_builder.scoring.accuracy import VARIANTS, accuracy
from benchmark_builder.scoring.cleaning import clean

Scored = tuple[str, Sequence[str], float]  # an answer, its references, and its accuracy from 0 to 1

_SENTENCE = 3  # words more than the longest reference
_SOME, _MANY = 0.005, 0.1  # of the predictions. Any ordinary file has a few odd ones.
_GAP = 2  # points of accuracy
_SIGNS = re.compile(r"(?<!\w)[-+](?=\.?\d)|[<>]")
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese; and the letters beyond Latin.
_UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{5}")
_NOT_LATIN = re.compile("[\u0370-\u1dff\u2c80-\u2dff\u3040-\ud7ff]")


def answer_notes(scored: Collection[Scored], variant: str) -> list[str]:
    """The warnings that are true of these answers under the `variant` of accuracy."""
    wrong = [(answer, truths) for answer, truths, score in scored if not score]
    alike = sum(not one.isascii() and one not in truths and normalize("NFKC", one) in truths for one, truths in wrong)
    floats = sum(bool(_WHOLE_NUMBER.fullmatch(one)) and one[:-2] in truths for one, truths in wrong)
    sentences = sum(len(clean(one).split()) >= _SENTENCE + max(map(_words, truths)) for one, truths in wrong)
    erased = sum(_matches_once_erased(one, truths, variant) for one, truths, score in scored if score)
    notes = {
        f"{counted(alike, 'answer')} in another Unicode form than the reference, so officially wrong.": alike,
        f"{counted(floats, 'answer')} written as 2.0 is for 2, so officially wrong. Store answers as text.": floats,
        f"{counted(sentences, 'answer')} as whole sentences, so officially wrong. Prompt for a single word or phrase; "
        "or for <answer> tags, and pass --clean.": sentences and sentences >= _MANY * len(scored),
    }
    found = _output_notes([answer for answer, _, _ in scored], "answer") + [note for note in notes if notes[note]]
    if erased >= _SOME * len(scored):
        found.append(
            f"{counted(erased, 'answer')} scored as right only because normalising erases an article, a sign or a "
            f"symbol. With --accuracy exact, the accuracy over all answers is {_mean(scored, 'exact'):.2f}."
        )
    if variant != "textvqa" and sum(accuracy(*one, "textvqa") for one in wrong) >= _GAP / 100 * len(scored):
        found.append(
            f"The {variant} accuracy counts differences of case, punctuation or articles here as wrong. With "
            f"--accuracy textvqa, the accuracy over all answers is {_mean(scored, 'textvqa'):.2f}."
        )
    return found + _copy_note(all(answer in truths for answer, truths, _ in scored), "answer")


def question_notes(questions: Sequence[str], references: Collection[str], all_equal: bool) -> list[str]:
    """The warnings that are true of these generated questions, and of the distinct texts of their references."""
    notes, foreign = (
        _output_notes(questions, "question"),
        [one for one in {*questions, *references} if not one.isascii()],
    )
    if unspaced := sum(bool(_UNSPACED.search(one)) for one in foreign):
        notes.append(
            f"{counted(unspaced, 'text')} in a script without spaces, which cvb does not split into words. Put spaces "
            "between the words or characters of predictions and references, or the scores mean little."
        )
    if unspaced or sum(bool(_NOT_LATIN.search(one)) for one in foreign) >= max(1, _MANY * len(references)):
        notes.append("METEOR is for English: its stems, synonyms and weights do not apply to this text.")
    return notes + _copy_note(all_equal, "question")


def _output_notes(texts: Sequence[str], kind: str) -> list[str]:
    counts = Counter(texts).items()
    marked = sum(count for text, count in counts if clean(text) != text.strip())
    empty = sum(count for text, count in counts if not text.strip())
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
    if answer in truths:
        return False
    of_answer, of_truth = VARIANTS[variant](truths)
    matched = {truth.strip().lower() for truth in truths if of_truth(truth) == of_answer(answer)}
    if not of_answer(answer):
        return answer.strip().lower().strip("().") not in {truth.strip("().") for truth in matched}
    return "</" not in answer and all(_SIGNS.findall(truth) != _SIGNS.findall(answer) for truth in matched)


def _mean(scored: Collection[Scored], variant: str) -> float:
    return 100 * sum(accuracy(answer, truths, variant) for answer, truths, _ in scored) / len(scored)


def _words(text: str) -> int:
    return len(text.split())
