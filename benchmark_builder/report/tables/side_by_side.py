"""Sets the tables of runs on different questions side by side. No mean and no rank goes from one to another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from benchmark_builder.questions.schema import EPISODE_TABLES
from benchmark_builder.questions.tasks import format_tasks
from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.systems.groups import Group
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Results, Row


def side_by_side(groups: Sequence[Group], tables: Sequence[Results]) -> Results:
    """One table with each group's columns under a heading of its own. Rows with one label and role become one row."""
    if len(tables) == 1:
        return tables[0]
    names = headings(groups)
    columns: list[Column] = []
    rows: dict[tuple[str, Role], Row] = {}
    for name, table in zip(names, tables, strict=True):
        moved = {
            column: replace(column, heading=f"{name}, {column.heading}" if column.heading else name)
            for column in table.columns
        }
        columns += moved.values()
        for row in table.rows:
            before = rows.get((row.label, row.role), Row(row.label, row.role, {}, 0, row.fold))
            rows[row.label, row.role] = replace(
                before,
                cells=before.cells | {moved[column]: figure for column, figure in row.cells.items()},
                runs=before.runs + row.runs,
                best=before.best | {moved[column] for column in row.best},
            )
    ordered = sorted(rows.values(), key=lambda row: list(Role).index(row.role))
    cautions = [f"{name}: {caution}" for name, table in zip(names, tables, strict=True) for caution in table.cautions]
    return Results(columns, ordered, _notes(names, tables), cautions)


def headings(groups: Sequence[Group]) -> list[str]:
    """A distinct name for each group: its manifest's, with as much more as it takes to tell namesakes apart."""
    names = [_name(group) for group in groups]
    result = []
    for name, group in zip(names, groups, strict=True):
        namesakes = [other for its_name, other in zip(names, groups, strict=True) if its_name == name]
        result.append(name if len(namesakes) == 1 else f"{name} ({_difference(group, namesakes)})")
    return result


def _name(group: Group) -> str:
    """The manifest's name, and for episodes their ways and shots."""
    manifest = group.manifest
    table = EPISODE_TABLES.get(group.runs[0].references.split, "")
    if not manifest._has(table):
        return manifest.name
    members = manifest.table(table, columns=["episode", "role", "task"])
    support = members[(members["episode"] == members["episode"].min()) & (members["role"] == "support")]
    ways = support["task"].nunique()
    return f"{manifest.name}, {ways}-way {len(support) // ways}-shot" if ways else manifest.name


def _difference(group: Group, namesakes: Sequence[Group]) -> str:
    """The name of the group's manifest folder if that is enough, and else the parts of its signature that differ."""
    if len({other.manifest.path.resolve().name for other in namesakes}) == len(namesakes):
        return group.manifest.path.resolve().name
    shared = set.intersection(*(set(_protocol(other, namesakes)) for other in namesakes))
    own = [part for part in _protocol(group, namesakes) if part not in shared]
    if any(part.startswith("tasks ") for part in own):  # the tasks say which the questions are
        own = [part for part in own if not part.startswith("questions ")]
    return ", ".join(own) or "default protocol"


def _protocol(group: Group, namesakes: Sequence[Group]) -> list[str]:
    """The parts of the group's signature in words, and its tasks if a namesake has the same signature."""
    parts = [unquote(part.replace(":", " ", 1)) for part in group.signature.split("|")]
    if sum(other.signature == group.signature for other in namesakes) > 1:
        tested = [task for task in group.manifest.tasks if task in group.runs[0].tasks]
        parts.append(f"tested on {format_tasks(tested, group.manifest.tasks)}")
        if group.trained:
            parts.append(f"trained on {format_tasks(group.trained, group.manifest.tasks)}")
    return parts


def _notes(names: Sequence[str], tables: Sequence[Results]) -> list[str]:
    """A note that holds for all tables stands once. Any other says which table it is about."""
    counts = Counter(note for table in tables for note in set(table.notes))
    notes = [f"Figures compare only within one of these: {'; '.join(names)}."]
    notes += [note for note in tables[0].notes if counts[note] == len(tables)]
    for name, table in zip(names, tables, strict=True):
        notes += [f"For {name}: {note}" for note in table.notes if counts[note] < len(tables)]
    return notes
