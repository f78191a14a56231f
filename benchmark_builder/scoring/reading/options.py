"""The options that `score`, `compare` and `write_report` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmark_builder.core.folders import PathLike


@dataclass(frozen=True)
class Options:
    """These are the options of scoring. The docstring of `score` says what each means."""

    allow_missing: bool = False
    order: str | Sequence[str] | None = None
    accuracy: str | None = None
    subset: bool = False
    references_as_published: PathLike | None = None
    novel_group: str | None = None
    columns: Mapping[str, str] | None = None
    pattern: str | None = None
    ignore_unknown: bool = False
    tasks: str | Sequence[str] | None = None
    clean: bool | None = None
    tokens: str | None = None
    first_stage: int | None = None

    def of_reading(self) -> dict[str, str | None]:
        """Return the signature's parts that say how the predictions were read."""
        columns = self.columns or {}
        chosen = ",".join(f"{our_name}={their_name}" for our_name, their_name in sorted(columns.items()))
        return {
            "missing": "wrong" if self.allow_missing else None,
            "unknown": "ignored" if self.ignore_unknown else None,
            "columns": chosen,
            "outputs": "cleaned" if self.clean else None,
        }
