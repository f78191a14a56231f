"""How a model learns words and answers task by task, so that no stage knows those of a later one.

A table of weights has a fixed number of rows from the start, and each stage names some of the free ones. So the shapes
of the weights never change, and a method can compare one stage's weights with another's.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import ceil

from tokenizers import Tokenizer, models


def newcomers(counts: Mapping[str, float], known: Collection[str], capacity: int, stages_left: int) -> list[str]:
    """Return the most frequent of the counted words that are not yet known, as many as this stage may add.

    `stages_left` includes this stage. A stage gets up to about twice an even share of the free rows, since later tasks
    use its words again. The last stage gets all free rows.
    """
    free_rows = max(0, capacity - len(known))
    allowed = ceil(2 * free_rows / (stages_left + 1))
    new_words = counts.keys() - set(known)
    return sorted(new_words, key=lambda word: (-counts[word], word))[:allowed]


def count_words(tokenizer: Tokenizer, texts: Iterable[str]) -> Counter[str]:
    """Return how often each word occurs in the texts, as a `word_tokenizer` splits them."""
    counts: Counter[str] = Counter()
    for text, times in Counter(texts).items():
        for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text.lower()):
            counts[word] += times
    return counts


def add_words(tokenizer: Tokenizer, words: Sequence[str]) -> None:
    """Give a `word_tokenizer` those of the words that it lacks. They get the next ids, and no other id changes."""
    ids = tokenizer.get_vocab()
    for word in words:
        ids.setdefault(word, len(ids))
    tokenizer.model = models.WordLevel(ids, "[UNK]")
