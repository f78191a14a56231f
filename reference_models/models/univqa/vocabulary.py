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
    """The text encoder's tokenizer, and the answer words. An id past the last word means an OCR token to copy."""

    tokenizer: Tokenizer
    words: list[str]  # at their end, "" for each row of the classifier that has no word yet
    longest: int = 0  # the most words of a training answer

    @classmethod
    def of(cls, training: Sequence[Sample], settings: UniVqaSettings) -> "Vocabulary":
        """Build it at once from training samples, with no room for more."""
        counts = _answer_words(training)
        words = sorted(counts, key=lambda word: (-counts[word], word))[: settings.answer_words]
        if settings.text_encoder:
            tokenizer = pretrained("AutoTokenizer", settings.text_encoder).backend_tokenizer
            tokenizer.add_special_tokens([OCR])
        else:
            tokenizer = word_tokenizer(_texts(training), ["[CLS]", "[SEP]", OCR])
        return cls(tokenizer, _MARKERS + words, _longest_answer(training))

    def extended(self, training: Sequence[Sample], settings: UniVqaSettings, stages_left: int) -> "Vocabulary":
        """This vocabulary with the most frequent new words of a stage's samples, and with room for later stages'."""
        known = self.words[len(_MARKERS) : self.named]
        words = known + newcomers(_answer_words(training), known, settings.answer_words, stages_left)
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        if not settings.text_encoder:
            counts = count_words(tokenizer, _texts(training))
            add_words(tokenizer, newcomers(counts, tokenizer.get_vocab(), settings.text_words, stages_left))
        free = [""] * (settings.answer_words - len(words))
        return Vocabulary(tokenizer, _MARKERS + words + free, max(self.longest, _longest_answer(training)))

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        content = read_json(path, dict[str, Any])
        return cls(Tokenizer.from_str(content["tokenizer"]), content["answer_words"], content.get("longest", 0))

    def save(self, path: Path) -> None:
        write_json(path, {"answer_words": self.words, "tokenizer": self.tokenizer.to_str(), "longest": self.longest})

    @cached_property
    def named(self) -> int:
        """How many of `words` are not free."""
        return len(self.words) - self.words.count("")

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.words[: self.named]) if at >= len(_MARKERS)}

    @cached_property
    def _markers(self) -> list[int]:
        return self.tokenizer.encode("[CLS][SEP]", add_special_tokens=False).ids

    def text_ids(self, text: str, most: int) -> list[int]:
        """A text's token ids, with its start and end markers, and `most` in all at most. An empty text has none."""
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids[: max(0, most - 2)]
        first, last = self._markers
        return [first, *ids, last] if ids else []

    def encodings(self, answer: str, ocr: Sequence[str]) -> list[tuple[int, ...]]:
        """The ways to write a cleaned answer. There is none if a word is neither known nor among the tokens."""
        choices = [
            ([self._ids[word]] if word in self._ids else [])
            + [len(self.words) + slot for slot, token in enumerate(ocr) if token == word]
            for word in answer.split()
        ]
        return list(islice(product(*choices), _MAX_ENCODINGS)) if choices else []

    def answer(self, ids: Sequence[int], ocr: Sequence[str]) -> str:
        """The answer that these decoded ids spell."""
        known = [*self.words, *ocr]
        text = " ".join(known[number] for number in ids[: [*ids, END].index(END)]).replace(" 's", "'s")
        return text if END in ids else CutText(text)


def _answer_words(training: Sequence[Sample]) -> Counter[str]:
    """How many samples have each word in an answer. A word counts only where it is not among the OCR tokens."""
    return Counter(
        word
        for sample in training
        for word in {word for answer in sample.answers for word in clean(answer).split()} - {*sample.ocr, *_MARKERS}
    )


def _longest_answer(training: Sequence[Sample]) -> int:
    answers = {answer for sample in training for answer in sample.answers}
    return max((len(clean(answer).split()) for answer in answers), default=0)


def _texts(training: Sequence[Sample]) -> Iterator[str]:
    return (text for sample in training for text in (sample.question, sample.fact, *sample.graph))
