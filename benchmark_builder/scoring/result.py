"""What scoring returns."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec

from benchmark_builder import __version__
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.scoring.reading.references import References

_OF_THE_SYSTEM = ("order", "selection", "images", "columns", "unknown")
_ESCAPES = str.maketrans({"%": "%25", "|": "%7C", "\n": "%0A", "\r": "%0D"})  # in a signature's values


@dataclass(frozen=True, kw_only=True)
class Score:
    """A score holds figures on the papers' scale of 0 to 100. Two scores are comparable when their signatures match."""

    signature: str
    manifest: str
    origin: str
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%
    tasks: dict[str, dict[str, Any]]  # the breakdown; in a sequence, after the last task
    order: list[str] | None = None
    matrix: list[list[float | None]] | None = None  # [after order[k]][on order[j]]; None where not evaluated
    untrained: list[float | None] | None = None  # the matrix's row for the model before training
    by: dict[str, dict[str, dict[str, Any]]] | None = None  # by column and value: `questions`, and the metrics
    notes: list[str] = field(default_factory=list)

    @property
    def shown_metrics(self) -> dict[str, float]:
        """Return the metrics that cvb prints. These are all, but `forgetting_as_published` only on CLOVE."""
        return {name: value for name, value in self.metrics.items() if is_shown(name, self.manifest)}

    @property
    def split(self) -> str:
        """Return the name of the split that was scored."""
        return protocol_of(self)["split"]

    @property
    def subset(self) -> str | None:
        """Return the scored part of the split, in words such as "300 of 5,189 questions", or None for all of it."""
        protocol = protocol_of(self)
        sizes: list[str] = []
        for unit in ("questions", "episodes"):
            scored, separator, rest = protocol.get(unit, "").partition("-of-")
            if separator:
                total = rest.partition("-")[0]
                sizes.append(f"{int(scored):,} of {int(total):,} {unit}")
        size = " and ".join(sizes)
        if "tasks" not in protocol:
            return size or None
        tasks = [task for task in self.tasks if not self.order or task in self.order]
        names = ", ".join(tasks) or protocol["tasks"]
        if size:
            return f"the tasks {names} ({size})"
        return f"the tasks {names}"

    @property
    def skipped_images(self) -> int:
        """Return how many images the model did not get, under `--skip-missing`."""
        labels = protocol_of(self).get("skipped", "0").split("+")
        return max(int(label.partition("-")[0]) for label in labels)

    def __str__(self) -> str:
        metrics = self.shown_metrics
        width = max([24, *map(len, metrics)])
        lines = [f"{name:{width}}{value:7.2f}" for name, value in metrics.items()]
        return "\n".join([*lines, self.signature])

    def to_dict(self) -> dict[str, Any]:
        """Return what `cvb score --json` prints."""
        return {key: value for key, value in msgspec.to_builtins(self).items() if value is not None}


def digest(items: list[Any]) -> str:
    """Return eight hexadecimal digits of the SHA-256 of `items`, for a signature."""
    return hashlib.sha256(msgspec.json.encode(items)).hexdigest()[:8]


def name_tasks(rows: Collection[int], references: References) -> str | None:
    """Return the names of the tasks of these distinct rows, for a signature.

    Return None if the rows are the whole split, or if they hold only a part of some task.
    """
    if len(rows) == len(references.ids):
        return None
    tasks = {references.tasks[row] for row in rows}
    if len(rows) < sum(task in tasks for task in references.tasks):
        return None
    return ",".join(task for task in references.manifest.tasks if task in tasks)


def name_subset(rows: Collection[int], references: References) -> str | None:
    """Return a signature's name for these rows, such as "300-of-5189-1a2b3c4d", or None for the whole split."""
    if len(rows) == len(references.ids):
        return None
    ids = sorted((references.tasks[row], references.ids[row]) for row in rows)  # two tasks may share an id
    return f"{len(rows)}-of-{len(references.ids)}-{digest(ids)}"


def signature(manifest: Manifest, **protocol: str | None) -> str:
    """Return the `key:value|...` text that names the manifest, the protocol and cvb's version.

    Empty values are left out.
    """
    parts = {"manifest": manifest.name, "fingerprint": manifest.fingerprint[:16], **protocol, "cvb": __version__}
    return _joined(parts)


def _joined(parts: Mapping[str, str | None]) -> str:
    return "|".join(f"{key}:{value.translate(_ESCAPES)}" for key, value in parts.items() if value)


def protocol_of(score: Score) -> dict[str, str]:
    """Return the score's signature as a dictionary."""
    parts = (part.partition(":") for part in score.signature.split("|"))
    return {key: unquote(value) for key, _, value in parts}


def comparable_part(score: Score) -> str:
    """Return the part of the signature that must match for two scores to be compared.

    That part leaves out what describes the system or its file: the task order, the model selection, the shuffled-image
    control, the columns and the ignored ids.
    """
    return _joined({key: value for key, value in protocol_of(score).items() if key not in _OF_THE_SYSTEM})


def is_shown(metric: str, manifest: str) -> bool:
    """Return whether cvb prints the metric for the manifest of this name.

    `forgetting_as_published` copies a bug in CLOVE's script, and would mislead on any other benchmark.
    """
    return metric != "forgetting_as_published" or manifest.startswith("clove-")
