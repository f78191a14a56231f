"""The paraphrase table as a trie over word ids, compiled once into the cache."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmark_builder.core.atomic import make_once
from benchmark_builder.core.console import log
from benchmark_builder.core.folders import cache_folder
from benchmark_builder.scoring.text.compiled import Array
from benchmark_builder.scoring.text.meteor.resources import meteor_folder

_VERSION = 1


class Table(NamedTuple):
    """Node 0 is the root, and every other node is a phrase. A node's children are neighbours, sorted by their word."""

    words: Array  # UTF-8, one per line
    last_word: Array
    child_starts: Array
    targets: Array  # each node's paraphrases, in the file's order, from target_starts[node] on
    target_starts: Array


def paraphrase_table() -> Table:
    """Return the table from the cache. If the cache lacks it, compile it first."""
    folder = cache_folder() / f"meteor-{_VERSION}"
    make_once(folder, _is_whole, _save)
    return _load(folder)


def _is_whole(folder: Path) -> bool:
    try:
        _load(folder)
    except (FileNotFoundError, ValueError, EOFError):
        return False
    return True


def _save(folder: Path) -> None:
    log.info("Compiling METEOR's paraphrase table. This happens once.")
    for name, array in _compile(meteor_folder() / "data/paraphrase-en.gz")._asdict().items():
        buffer = io.BytesIO()  # NumPy's own write does not name a full disk
        np.save(buffer, array)
        (folder / f"{name}.npy").write_bytes(buffer.getbuffer())


def _load(folder: Path) -> Table:
    arrays = [np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in Table._fields]
    return Table(*arrays)


def _compile(path: Path) -> Table:
    lines = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=["line"]),
        pyarrow.csv.ParseOptions(delimiter="\x01", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}),
    )["line"]
    is_phrase = np.arange(len(lines)) % 3 > 0  # a record is a probability, a phrase and its paraphrase
    phrases = lines.filter(is_phrase).combine_chunks().dictionary_encode()
    del lines
    split = pc.ascii_split_whitespace(phrases.dictionary)
    words = split.flatten().dictionary_encode()
    starts = split.offsets.to_numpy()
    tokens = words.indices.to_numpy()
    lengths = np.diff(starts)
    width = len(words.dictionary)

    # Level by level, so that the keys (parent, word) come out sorted, and a node's number is its key's place.
    node = np.zeros(len(split), np.int64)
    levels = [np.array([-1])]
    for depth in range(lengths.max()):
        longer = np.flatnonzero(lengths > depth)
        keys, place = np.unique(node[longer] * width + tokens[starts[longer] + depth], return_inverse=True)
        node[longer] = sum(map(len, levels)) + place
        levels.append(keys)
    parent, last_word = np.divmod(np.concatenate(levels), width)

    source, target = node[phrases.indices.to_numpy()].reshape(-1, 2).T
    order = np.argsort(source, kind="stable")
    every_node = np.arange(len(parent) + 1)
    text = "\n".join(words.dictionary.to_pylist()).encode()
    return Table(
        words=np.frombuffer(text, np.uint8),
        last_word=last_word.astype(np.int32),
        child_starts=np.searchsorted(parent, every_node).astype(np.int32),
        targets=target[order].astype(np.int32),
        target_starts=np.searchsorted(source[order], every_node).astype(np.int32),
    )
