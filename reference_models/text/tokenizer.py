"""The tokenizer of a model that is trained from scratch."""

from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers


def word_tokenizer(texts: Iterable[str], markers: Sequence[str]) -> Tokenizer:
    """One token for each lower-case word of these texts, and a special token for each marker."""
    split = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split("?", "isolated")])
    words = sorted({word for text in set(texts) for word, _ in split.pre_tokenize_str(text.lower())})
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["[UNK]", *words])}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), split
    tokenizer.add_special_tokens(list(markers))
    return tokenizer
