"""Names runs in messages by their labels and seeds, since the folders of a sweep end in hashes."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from benchmark_builder.runs.record import Record


def with_seeds(runs: Iterable[tuple[Path, Record]]) -> list[str]:
    """Return a text such as `ewc (seeds 0, 1)` for each label among the runs. A run without a label gives its path."""
    seeds_by_label: dict[str, set[int]] = {}
    for path, record in runs:
        seeds = seeds_by_label.setdefault(record.system_label() or str(path), set())
        if record.label and record.seed is not None:
            seeds.add(record.seed)
    names = []
    for label, seeds in seeds_by_label.items():
        noun = "seed" if len(seeds) == 1 else "seeds"
        names.append(f"{label} ({noun} {', '.join(map(str, sorted(seeds)))})" if seeds else label)
    return names


def with_place(path: Path, record: Record) -> str:
    """Return a run's label, seed and path, for a message on runs that only their paths may tell apart."""
    [name] = with_seeds([(path, record)])
    return f"{name} in {path}" if record.label else name


def matches(label: str, pattern: str) -> bool:
    """Return whether the label is the pattern itself, or matches the pattern as in a shell."""
    return label == pattern or fnmatchcase(label, pattern)


def listing(names: Iterable[str]) -> str:
    """Return the distinct names for the end of a message, each on an indented line."""
    return "".join(f"\n  {name}" for name in dict.fromkeys(names))
