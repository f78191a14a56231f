"""The tokenizer of a model that is trained from scratch."""

from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers


def word_tokenizer(texts: Iterable[str], markers: Sequence[str]) -> Tokenizer:
    """Return a tokenizer with a token for each lower-case word of the texts, and a special token for each marker."""
    splitter = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split("?", "isolated")])
    words: set[str] = set()
    for text in set(texts):
        words.update(word for word, _ in splitter.pre_tokenize_str(text.lower()))
    ids = {word: index for index, word in enumerate(["[UNK]", *sorted(words)])}
    tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_special_tokens(list(markers))
    return tokenizer
