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
    """Figures on the papers' scale of 0 to 100. Two scores are comparable when their signatures match."""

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
        """The metrics that cvb prints: all, but `forgetting_as_published` only on CLOVE."""
        return {name: value for name, value in self.metrics.items() if is_shown(name, self.manifest)}

    @property
    def split(self) -> str:
        """The split that was scored."""
        return protocol_of(self)["split"]

    @property
    def subset(self) -> str | None:
        """The part of the split that was scored, in words such as "300 of 5,189 questions"; or None for all of it."""
        protocol = protocol_of(self)
        sizes = []
        for unit in ("questions", "episodes"):
            scored, is_part, rest = protocol.get(unit, "").partition("-of-")
            if is_part:
                sizes.append(f"{int(scored):,} of {int(rest.partition('-')[0]):,} {unit}")
        if "tasks" not in protocol:
            return " and ".join(sizes) or None
        tasks = [task for task in self.tasks if task in (self.order or self.tasks)]
        names = ", ".join(tasks) or protocol["tasks"]
        return f"the tasks {names} ({' and '.join(sizes)})" if sizes else f"the tasks {names}"

    @property
    def skipped_images(self) -> int:
        """How many images the model did not get, under `--skip-missing`."""
        return max(int(one.partition("-")[0]) for one in protocol_of(self).get("skipped", "0").split("+"))

    def __str__(self) -> str:
        metrics = self.shown_metrics
        width = max([24, *map(len, metrics)])
        return "\n".join([*(f"{name:{width}}{value:7.2f}" for name, value in metrics.items()), self.signature])

    def to_dict(self) -> dict[str, Any]:
        """What `cvb score --json` prints."""
        return {key: value for key, value in msgspec.to_builtins(self).items() if value is not None}


def digest(items: list[Any]) -> str:
    """Eight hexadecimal digits of the SHA-256 of `items`, for a signature."""
    return hashlib.sha256(msgspec.json.encode(items)).hexdigest()[:8]


def name_tasks(rows: Collection[int], references: References) -> str | None:
    """For a signature: the tasks of these distinct rows, if the rows are some whole tasks and not the whole split."""
    if len(rows) == len(references.ids):
        return None
    tasks = {references.tasks[row] for row in rows}
    if len(rows) < sum(task in tasks for task in references.tasks):
        return None
    return ",".join(task for task in references.manifest.tasks if task in tasks)


def name_subset(rows: Collection[int], references: References) -> str | None:
    """For a signature: these rows as in "300-of-5189-1a2b3c4d", or None for the whole split."""
    if len(rows) == len(references.ids):
        return None
    ids = sorted((references.tasks[row], references.ids[row]) for row in rows)  # two tasks may share an id
    return f"{len(rows)}-of-{len(references.ids)}-{digest(ids)}"


def signature(manifest: Manifest, **protocol: str | None) -> str:
    """The `key:value|...` text that names the manifest, the protocol and cvb's version. Empty values are left out."""
    parts = {"manifest": manifest.name, "fingerprint": manifest.fingerprint[:16], **protocol, "cvb": __version__}
    return _joined(parts)


def _joined(parts: Mapping[str, str | None]) -> str:
    return "|".join(f"{key}:{value.translate(_ESCAPES)}" for key, value in parts.items() if value)


def protocol_of(score: Score) -> dict[str, str]:
    """The score's signature as a dictionary."""
    parts = (part.partition(":") for part in score.signature.split("|"))
    return {key: unquote(value) for key, _, value in parts}


def comparable_part(score: Score) -> str:
    """The part of the signature that must match for two scores to be compared.

    It leaves out what describes the system or its file: the task order, the model selection, the shuffled-image
    control, the columns and the ignored ids.
    """
    return _joined({key: value for key, value in protocol_of(score).items() if key not in _OF_THE_SYSTEM})


def is_shown(metric: str, manifest: str) -> bool:
    """`forgetting_as_published` copies a bug in CLOVE's script, and would mislead on any other benchmark."""
    return metric != "forgetting_as_published" or manifest.startswith("clove-")
