"""Sets the tables of runs on different questions side by side. No mean and no rank goes from one to another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchmark_builder.questions.schema import EPISODE_TABLES
from benchmark_builder.questions.tasks import format_tasks
from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.systems.groups import Group
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Results, Row


def side_by_side(groups: Sequence[Group], tables: Sequence[Results]) -> Results:
    """Return one table with each group's columns under a heading of their own.

    Rows with the same label and role become one row.
    """
    if len(tables) == 1:
        return tables[0]
    names = headings(groups)
    columns: list[Column] = []
    rows: dict[tuple[str, Role], Row] = {}
    cautions: list[str] = []
    for name, table in zip(names, tables, strict=True):
        new_columns: dict[Column, Column] = {}
        for column in table.columns:
            heading = f"{name}, {column.heading}" if column.heading else name
            new_columns[column] = replace(column, heading=heading)
        columns += new_columns.values()
        for row in table.rows:
            merged = rows.get((row.label, row.role), replace(row, cells={}, runs=0, best=frozenset(), conditions={}))
            rows[row.label, row.role] = replace(
                merged,
                cells=merged.cells | {new_columns[column]: figure for column, figure in row.cells.items()},
                runs=merged.runs + row.runs,
                best=merged.best | {new_columns[column] for column in row.best},
            )
        cautions += [f"{name}: {caution}" for caution in table.cautions]
    ordered_rows = sorted(rows.values(), key=lambda row: row.position)
    return Results(columns, ordered_rows, _notes(names, tables), cautions)


def headings(groups: Sequence[Group]) -> list[str]:
    """Return a distinct name for each group: its manifest's name, with as much more as tells namesakes apart."""
    names = [_name(group) for group in groups]
    distinct_names = []
    for name, group in zip(names, groups, strict=True):
        namesakes = [other for other_name, other in zip(names, groups, strict=True) if other_name == name]
        if len(namesakes) == 1:
            distinct_names.append(name)
        else:
            distinct_names.append(f"{name} ({_difference(group, namesakes)})")
    return distinct_names


def _name(group: Group) -> str:
    """Return the manifest's name, and for episodes also their ways and shots."""
    manifest = group.manifest
    table = EPISODE_TABLES.get(group.runs[0].references.split, "")
    if not manifest.has_table(table):
        return manifest.name
    members = manifest.table(table, columns=["episode", "role", "task"])
    is_in_first_episode = members["episode"] == members["episode"].min()
    support = members[is_in_first_episode & (members["role"] == "support")]
    ways = support["task"].nunique()
    if not ways:
        return manifest.name
    shots = len(support) // ways
    return f"{manifest.name}, {ways}-way {shots}-shot"


def _difference(group: Group, namesakes: Sequence[Group]) -> str:
    """Return the name of the group's manifest folder if that is enough, else the signature's parts that differ."""
    if len({other.manifest.path.resolve().name for other in namesakes}) == len(namesakes):
        return group.manifest.path.resolve().name
    protocols = [set(_protocol(other, namesakes)) for other in namesakes]
    shared = set.intersection(*protocols)
    differing = [part for part in _protocol(group, namesakes) if part not in shared]
    if any(part.startswith("tasks ") for part in differing):  # the tasks say which the questions are
        differing = [part for part in differing if not part.startswith("questions ")]
    return ", ".join(differing) or "default protocol"


def _protocol(group: Group, namesakes: Sequence[Group]) -> list[str]:
    """Return the parts of the group's signature in words, and its tasks if a namesake has the same signature."""
    parts = [f"{name} {text}" for name, text in group.signature.texts().items()]
    if sum(other.signature == group.signature for other in namesakes) > 1:
        tested = [task for task in group.manifest.tasks if task in group.runs[0].tasks]
        parts.append(f"tested on {format_tasks(tested, group.manifest.tasks)}")
        if group.trained:
            parts.append(f"trained on {format_tasks(group.trained, group.manifest.tasks)}")
    return parts


def _notes(names: Sequence[str], tables: Sequence[Results]) -> list[str]:
    """Return the tables' notes. A note that holds for all tables stands once. Any other names its table."""
    counts = Counter(note for table in tables for note in set(table.notes))
    notes = [f"Figures compare only within one of these: {'; '.join(names)}."]
    notes += [note for note in tables[0].notes if counts[note] == len(tables)]
    for name, table in zip(names, tables, strict=True):
        notes += [f"For {name}: {note}" for note in table.notes if counts[note] < len(tables)]
    return notes
