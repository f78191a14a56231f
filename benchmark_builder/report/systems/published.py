"""Published results to show beside ours: the benchmark's own paper's, or those in a user's table."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.questions.tasks import format_tasks
from benchmark_builder.report.systems.entries import Entry, Role
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.tables import Columns, Table, cells, read_table
from benchmark_builder.tables.table import OTHER

_METRICS = {
    "average_accuracy": ["ap", "mfn"],
    "accuracy": [],
    "forgetting": ["forget"],
    "forgetting_as_published": [],
    "backward_transfer": ["bwt"],
    "forward_transfer": ["fwt"],
    "learning_accuracy": ["mft"],
    "average_incremental_accuracy": ["maa"],
    **{name: [] for name in ("six_task_accuracy", "six_task_forgetting", "bleu4", "meteor", "rouge_l", "cider")},
}
_COLUMNS = Columns(
    {"method": [], "source": [], "order": [], "fingerprint": [], **_METRICS},
    required=[["method"], ["source"], list(_METRICS)],
    keeps_others=True,
)
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_FIGURE = re.compile(rf"({_NUMBER})\s*%?(?:\s*(?:±|\+/?-)\s*({_NUMBER})\s*%?)?")


@dataclass(frozen=True)
class Published:
    entries: list[Entry]
    notes: list[str]  # where they are from, and whether their data is ours


def of_the_paper(manifest: Manifest, scores: Sequence[Score], is_whole: bool) -> Published:
    """The figures of the benchmark's own paper. `is_whole` says that the `scores` are on the whole test split."""
    papers = tomllib.loads(files(__package__).joinpath("published.toml").read_text(encoding="utf-8"))
    if manifest.origin == "user" or (paper := papers.get(re.sub("-(release|sample)$", "", manifest.name))) is None:
        raise CvbError(f"cvb has no published figures for {manifest.name}. Give your own with --published-table FILE.")
    entries = [
        Entry(method, Role.PUBLISHED, dict(zip(paper["metrics"], values, strict=False)), order=order or None)
        for method, order, *values in paper["rows"]
    ]
    is_whole_release = manifest.origin == "release" and not manifest._metadata.warnings and is_whole
    is_same = (
        is_whole_release and not _has_folds(scores) and (manifest.name != "vqacl-release" or _has_only_groups(manifest))
    )
    return _labelled(entries, paper["source"], is_same, scores)


def of_a_table(path: Path, manifest: Manifest, scores: Sequence[Score], is_whole: bool) -> Published:
    """A user's table: `method`, `source`, any metrics; and where known, `order` and the manifest's `fingerprint`."""
    table = read_table(path, _COLUMNS)
    if others := [name.removeprefix(OTHER) for name in table.cells if name.startswith(OTHER)]:
        log.warning(f"{path}: ignored {a_few(others)}. The known columns are {', '.join(_COLUMNS.names)}.")
    figures = {name: table.column(name, _figure) for name in _METRICS if name in table}
    is_standard = is_whole and not _has_folds(scores)
    groups: dict[tuple[str, bool | None], list[Entry]] = {}
    columns = (table.column(name, cells.identifier) for name in ("method", "source"))
    for row, (method, source, key) in enumerate(zip(*columns, table.column("fingerprint", cells.keyword), strict=True)):
        known = {name: figure for name, column in figures.items() if (figure := column[row])}
        metrics, deviations = ({name: one[at] for name, one in known.items() if one[at:]} for at in (0, 1))
        is_same = (len(key) >= 16 and manifest.fingerprint.startswith(key) and is_standard) if key else None
        entry = Entry(method, Role.PUBLISHED, metrics, order=_order(table, row, manifest), deviations=deviations)
        if any((one.label, one.order) == (method, entry.order) for one in groups.get((source, is_same), ())):
            raise CvbError(f"{table.place(row)}: {method} is there twice for this source and order.")
        groups.setdefault((source, is_same), []).append(entry)
    parts = [_labelled(entries, source, is_same, scores, source) for (source, is_same), entries in groups.items()]
    return Published([entry for part in parts for entry in part.entries], [one for part in parts for one in part.notes])


def _labelled(
    entries: list[Entry], source: str, is_same: bool | None, scores: Sequence[Score], name: str = ""
) -> Published:
    """Only the orders that our runs have, if any are among them. Each label says whether the data is the same."""
    ours = {protocol_of(score).get("order", "") for score in scores} - {""}
    theirs = {entry.order for entry in entries if entry.order}
    shown = ours & theirs or theirs
    kept = [entry for entry in entries if entry.order in (None, *shown)]
    data = {True: "same data", False: "other data", None: "data unknown"}[is_same]
    verdict = {
        True: "They are on the same questions as ours.",
        False: "They are on other questions than ours, so the two do not compare.",
        None: "Whether they are on the same questions as ours is not known.",
    }[is_same]
    orders = f" Their orders: {'; '.join(sorted(shown))}." * bool(shown and shown != ours)
    marked = [replace(one, label=f"{one.label}{f', {name}' * bool(name)} (published, {data})") for one in kept]
    return Published(marked, [f"Published figures are from {source.rstrip('.')}. {verdict}{orders}"])


def _has_folds(scores: Sequence[Score]) -> bool:
    return any("novel" in protocol_of(score) for score in scores)


def _has_only_groups(manifest: Manifest) -> bool:
    """VQACL's loader drops the images that are in no group."""
    return not manifest._arrow("test", ["group"])[0].null_count


def _figure(cell: Any) -> tuple[float, ...]:
    """The value and any deviation, or nothing for an empty cell or a dash."""
    if (text := cells.keyword(cell).replace("\N{MINUS SIGN}", "-")).strip("-\N{EN DASH}\N{EM DASH}") in ("", "n/a"):
        return ()
    if not (found := _FIGURE.fullmatch(text)):
        raise ValueError(f"must be a number such as 38.77, or 38.77 ± 0.4, not {text!r}")
    return tuple(float(number.replace(",", ".")) for number in found.groups() if number)


def _order(table: Table, row: int, manifest: Manifest) -> str | None:
    try:
        given = cells.label(table.cells["order"][row]) if "order" in table else ""
        return format_tasks(manifest.order(given), manifest.tasks) if given else None
    except (CvbError, ValueError) as error:
        raise CvbError(f"{table.place(row)}: order: {error}") from None
