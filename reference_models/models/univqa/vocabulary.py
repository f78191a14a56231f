"""The words that UniVQA reads and the words that it can answer with."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from reference_models.data.samples import CutText, Sample
from reference_models.features.ocr_embeddings import clean
from reference_models.models.univqa.settings import UniVqaSettings
from reference_models.storage.hub import pretrained
from reference_models.storage.json_files import read_json, write_json
from reference_models.text.scene_graphs import OCR
from reference_models.text.tokenizer import word_tokenizer
from reference_models.text.vocabulary import add_words, count_words, newcomers

PAD, START, END, UNKNOWN = range(4)
_MARKERS = ["<pad>", "<s>", "</s>", "<unk>"]
_MAX_ENCODINGS = 20


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary holds the text encoder's tokenizer and the answer words.

    An id past the last word means an OCR token to copy.
    """

    tokenizer: Tokenizer
    words: list[str]  # at their end, "" for each row of the classifier that has no word yet
    longest: int = 0  # the most words of a training answer

    @classmethod
    def of(cls, training: Sequence[Sample], settings: UniVqaSettings) -> "Vocabulary":
        """Build a vocabulary from all the training samples at once, with no room for more words."""
        counts = _answer_words(training)
        words = sorted(counts, key=lambda word: (-counts[word], word))[: settings.answer_words]
        if settings.text_encoder:
            tokenizer = pretrained("AutoTokenizer", settings.text_encoder).backend_tokenizer
            tokenizer.add_special_tokens([OCR])
        else:
            tokenizer = word_tokenizer(_texts(training), ["[CLS]", "[SEP]", OCR])
        return cls(tokenizer, _MARKERS + words, _longest_answer(training))

    def extended(self, training: Sequence[Sample], settings: UniVqaSettings, stages_left: int) -> "Vocabulary":
        """Return a copy with the most frequent new words of a stage's samples, and with room for later words."""
        known = self.words[len(_MARKERS) : self.named]
        words = known + newcomers(_answer_words(training), known, settings.answer_words, stages_left)
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        if not settings.text_encoder:
            counts = count_words(tokenizer, _texts(training))
            add_words(tokenizer, newcomers(counts, tokenizer.get_vocab(), settings.text_words, stages_left))
        free_rows = [""] * (settings.answer_words - len(words))
        return Vocabulary(tokenizer, _MARKERS + words + free_rows, max(self.longest, _longest_answer(training)))

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        content = read_json(path, dict[str, Any])
        return cls(Tokenizer.from_str(content["tokenizer"]), content["answer_words"], content.get("longest", 0))

    def save(self, path: Path) -> None:
        write_json(path, {"answer_words": self.words, "tokenizer": self.tokenizer.to_str(), "longest": self.longest})

    @cached_property
    def named(self) -> int:
        """Return how many entries of `words` hold a word or a marker, and so are not free."""
        return len(self.words) - self.words.count("")

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: word_id for word_id, word in enumerate(self.words[: self.named]) if word_id >= len(_MARKERS)}

    @cached_property
    def _markers(self) -> list[int]:
        return self.tokenizer.encode("[CLS][SEP]", add_special_tokens=False).ids

    def text_ids(self, text: str, most: int) -> list[int]:
        """Return up to `most` token ids of a text, counting its start and end markers. An empty text has no ids."""
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids[: max(0, most - 2)]
        first, last = self._markers
        return [first, *ids, last] if ids else []

    def encodings(self, answer: str, ocr: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the ways to write a cleaned answer as ids.

        There is no way if one of the answer's words is neither in the vocabulary nor among the `ocr` tokens.
        """
        choices = [self._ids_of_word(word, ocr) for word in answer.split()]
        if not choices:
            return []
        return list(islice(product(*choices), _MAX_ENCODINGS))

    def _ids_of_word(self, word: str, ocr: Sequence[str]) -> list[int]:
        """Return the word's own id, if it has one, and the ids that copy the word from an OCR token."""
        copying_ids = [len(self.words) + slot for slot, token in enumerate(ocr) if token == word]
        if word in self._ids:
            return [self._ids[word], *copying_ids]
        return copying_ids

    def answer(self, ids: Sequence[int], ocr: Sequence[str]) -> str:
        """Return the answer that the decoded ids spell. An answer without an END is a `CutText`."""
        has_ended = END in ids
        if has_ended:
            ids = ids[: ids.index(END)]
        words = [*self.words, *ocr]
        text = " ".join(words[word_id] for word_id in ids).replace(" 's", "'s")
        return text if has_ended else CutText(text)


def _answer_words(training: Sequence[Sample]) -> Counter[str]:
    """Count the samples that have each word in an answer. A word counts only where it is not among the OCR tokens."""
    counts: Counter[str] = Counter()
    for sample in training:
        words = {word for answer in sample.answers for word in clean(answer).split()}
        counts.update(words - {*sample.ocr, *_MARKERS})
    return counts


def _longest_answer(training: Sequence[Sample]) -> int:
    answers = {answer for sample in training for answer in sample.answers}
    return max((len(clean(answer).split()) for answer in answers), default=0)


def _texts(training: Sequence[Sample]) -> Iterator[str]:
    return (text for sample in training for text in (sample.question, sample.fact, *sample.graph))
