"""References as the few-shot paper's code saw them: truncated, and with `<unk>` for words outside its vocabulary."""

import json
from pathlib import Path

from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.text import read_text

_KEPT_TOKENS = 19  # of 20 ids, the first is <start>


def as_published(tokens: list[str], vocabulary: set[str]) -> list[str]:
    """Return the first 19 tokens, with `<unk>` in place of each that the vocabulary lacks."""
    return [token if token in vocabulary else "<unk>" for token in tokens[:_KEPT_TOKENS]]


def read_vocabulary(path: Path) -> set[str]:
    """Return the words of a vocabulary file, in lower case.

    The file has one word per line. Or it is JSON: a list, an object keyed by word, or the authors' object with
    `word2idx`.
    """
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CvbError(f"{path} is not valid JSON: {error}.") from None
        words = content.get("word2idx", content) if isinstance(content, dict) else content
        is_keyed_by_word = isinstance(words, dict) and all(isinstance(number, int) for number in words.values())
        is_word_list = isinstance(words, list) and all(isinstance(word, str) for word in words)
        if not is_keyed_by_word and not is_word_list:
            raise CvbError(f"{path} must hold a list of words, or an object from word to number.")
    else:
        words = [line.strip() for line in text.splitlines() if line.strip()]
    for word in words:
        if len(word.split()) > 1:
            raise CvbError(f"{path}: {word!r} is not one word. A vocabulary has one word per line.")
    if not words:
        raise CvbError(f"{path} has no words.")
    return {word.lower() for word in words}
