"""Finds each sentence's phrases once, and cuts the paraphrase table down to those that occur."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.corpus import Sentences
from benchmark_builder.scoring.text.meteor.paraphrase_table import Table, paraphrase_table

_RECENT = 32_749  # a prime


class Phrases(NamedTuple):
    found: Array  # rows of phrase, start and length; by sentence, then start, then length
    found_starts: Array  # by sentence
    targets: Array
    target_starts: Array  # by phrase


def phrases_of(sentences: Sentences) -> Phrases:
    table = paraphrase_table()
    known = pd.Index(table.words.tobytes().decode().split("\n"), dtype=object).get_indexer(sentences.words)
    found, found_starts = _find(known[sentences.tokens], sentences.starts, table)

    occurs = np.zeros(len(table.last_word), np.bool_)
    occurs[found[:, 0]] = True
    phrases = np.flatnonzero(occurs)
    renumbered = np.zeros(len(occurs), np.int32)
    renumbered[phrases] = np.arange(len(phrases))
    found[:, 0] = renumbered[found[:, 0]]

    # Only these phrases' paraphrases are read, of the table's millions.
    counts = table.target_starts[phrases + 1] - table.target_starts[phrases]
    bounds = np.concatenate([[0], np.cumsum(counts)])
    targets = table.targets[np.repeat(table.target_starts[phrases] - bounds[:-1], counts) + np.arange(bounds[-1])]
    is_useful = occurs[targets]
    useful_before = np.concatenate([[0], np.cumsum(is_useful)])
    return Phrases(found, found_starts, renumbered[targets[is_useful]], useful_before[bounds])


@compiled
def _find(tokens: Array, starts: Array, table: Table) -> tuple[Array, Array]:
    found, count = np.empty((2 * len(tokens) + 1, 3), np.int32), 0
    found_starts = np.zeros(len(starts), np.int64)
    child_starts, last_word = table.child_starts, table.last_word
    recent_steps, recent_nodes = np.full(_RECENT, -1, np.int64), np.zeros(_RECENT, np.int64)
    for sentence in range(len(starts) - 1):
        words = tokens[starts[sentence] : starts[sentence + 1]]
        for start in range(len(words)):
            node = 0
            for end in range(start, len(words)):
                # Questions repeat their phrases, so a recent step through the table is likely to come again.
                step = node * (len(last_word) + 1) + np.int64(words[end]) + 1
                slot = step % _RECENT
                if recent_steps[slot] != step:
                    first, last = child_starts[node], child_starts[node + 1]
                    child = first + np.searchsorted(last_word[first:last], words[end])
                    recent_steps[slot] = step
                    recent_nodes[slot] = child if child < last and last_word[child] == words[end] else -1
                node = recent_nodes[slot]
                if node < 0:
                    break
                if count == len(found):
                    found = np.concatenate((found, found))
                found[count, 0], found[count, 1], found[count, 2] = node, start, end + 1 - start
                count += 1
        found_starts[sentence + 1] = count
    return found[:count], found_starts
