"""Finds each sentence's phrases once, and cuts the paraphrase table down to those that occur."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.corpus import Sentences
from benchmark_builder.scoring.text.meteor.paraphrase_table import Table, paraphrase_table

_RECENT = 32_749  # a prime


class Phrases(NamedTuple):
    """This holds the phrases that occur in some sentences, and those of their paraphrases that occur too."""

    occurrences: Array  # rows of phrase, start and length; by sentence, then start, then length
    occurrence_starts: Array  # by sentence
    targets: Array
    target_starts: Array  # by phrase


def phrases_of(sentences: Sentences) -> Phrases:
    """Return the phrases of the paraphrase table that occur in the sentences, numbered anew from 0."""
    table = paraphrase_table()
    word_ids = _word_ids(sentences.words, table)
    occurrences, occurrence_starts = _find(word_ids[sentences.tokens], sentences.starts, table)

    occurs = np.zeros(len(table.last_word), np.bool_)
    occurs[occurrences[:, 0]] = True
    phrases = np.flatnonzero(occurs)
    renumbered = np.zeros(len(occurs), np.int32)
    renumbered[phrases] = np.arange(len(phrases))
    occurrences[:, 0] = renumbered[occurrences[:, 0]]

    # Only these phrases' paraphrases are read, of the table's millions.
    counts = table.target_starts[phrases + 1] - table.target_starts[phrases]
    bounds = np.concatenate([[0], np.cumsum(counts)])
    targets = table.targets[np.repeat(table.target_starts[phrases] - bounds[:-1], counts) + np.arange(bounds[-1])]
    is_useful = occurs[targets]
    useful_before = np.concatenate([[0], np.cumsum(is_useful)])
    return Phrases(occurrences, occurrence_starts, renumbered[targets[is_useful]], useful_before[bounds])


def _word_ids(words: list[str], table: Table) -> Array:
    """Return each word's id in the table, or -1 if the table lacks the word."""
    return _word_index(table.words.tobytes()).get_indexer(words)


@lru_cache(maxsize=1)
def _word_index(lines: bytes) -> pd.Index:
    """Return an index of the table's words, which are one to a line. Making it takes longer than a small score."""
    return pd.Index(lines.decode().split("\n"), dtype=object)


@compiled
def _find(tokens: Array, starts: Array, table: Table) -> tuple[Array, Array]:
    """Return a row of node, start and length for each phrase in the sentences, and each sentence's first row."""
    occurrences = np.empty((2 * len(tokens) + 1, 3), np.int32)
    count = 0
    occurrence_starts = np.zeros(len(starts), np.int64)
    child_starts = table.child_starts
    last_word = table.last_word
    recent_steps = np.full(_RECENT, -1, np.int64)
    recent_nodes = np.zeros(_RECENT, np.int64)
    for sentence in range(len(starts) - 1):
        words = tokens[starts[sentence] : starts[sentence + 1]]
        for start in range(len(words)):
            node = 0
            for end in range(start, len(words)):
                # Questions repeat their phrases, so a recent step through the table is likely to come again.
                step = node * (len(last_word) + 1) + np.int64(words[end]) + 1
                slot = step % _RECENT
                if recent_steps[slot] != step:
                    first = child_starts[node]
                    last = child_starts[node + 1]
                    child = first + np.searchsorted(last_word[first:last], words[end])
                    recent_steps[slot] = step
                    recent_nodes[slot] = child if child < last and last_word[child] == words[end] else -1
                node = recent_nodes[slot]
                if node < 0:
                    break
                if count == len(occurrences):
                    occurrences = np.concatenate((occurrences, occurrences))
                occurrences[count, 0] = node
                occurrences[count, 1] = start
                occurrences[count, 2] = end + 1 - start
                count += 1
        occurrence_starts[sentence + 1] = count
    return occurrences[:count], occurrence_starts
