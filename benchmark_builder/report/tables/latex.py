"""Writes the results table as LaTeX that needs only `booktabs`."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import ceil

from benchmark_builder.report.tables.cells import label_of, printed
from benchmark_builder.report.tables.columns import Column, under_headings
from benchmark_builder.report.tables.latex_text import CHARACTER_DEFINITION, CHARACTER_MACRO, escaped
from benchmark_builder.report.tables.results import Results, Row

_WIDE = 7  # columns of figures, from which a table is set tightly
_MOST_ACROSS = 12  # columns of figures under headings. A table with more continues below.
_HEADING_LETTERS = 8  # of a heading's line, for each column under the heading
_LABEL_LETTERS = 32  # of a line of a row's label
_CAUTION_LETTERS = 100  # of a line under the table
_PAGE_WIDTH = 490  # points: both columns of a conference paper
_SMALL_TYPE = 0.85  # the width of \footnotesize text, beside that of 10 pt
_SHORT = 5  # letters of a task's name, in a wide table
_ABBREVIATIONS = {
    "Average": "Avg.",
    "accuracy": "acc.",
    "Forgetting": "Forg.",
    "forgetting": "forg.",
    "incremental": "incr.",
    "Training": "Time",
    "Backward": "Backw.",
    "Forward": "Forw.",
    "transfer": "transf.",
    "published": "publ.",
    "Parameters": "Param.",
}


def latex(table: Results) -> str:
    """Return the table as a `tabular`, with the notes as comments.

    A wide table has smaller type, and its deviations on lines of their own. Any split but test and any subset are also
    printed, under the table.
    """
    titles = {column: column.title for column in table.columns}
    is_wide = len(table.columns) >= _WIDE or _width(table.columns, table.rows, titles, is_wide=False) > _PAGE_WIDTH
    if is_wide:
        titles = _abbreviated(table.columns)
    parts: list[list[Column]] = []
    for columns in _parts(table.columns):
        parts += _fitting(columns, table.rows, titles, is_wide)
    tabulars = [_tabular(columns, table.rows, titles, is_wide) for columns in parts]
    text = tabulars[0]
    if len(tabulars) > 1 or table.cautions:
        text = _one_below_another(tabulars, table.cautions)
    if is_wide:
        text = r"{\footnotesize\setlength{\tabcolsep}{2.5pt}%" + f"\n{text}}}"
    text = "\n".join([text, *_caption_lines(table, titles), ""])
    if CHARACTER_MACRO in text:
        return f"{CHARACTER_DEFINITION}\n{text}"
    return text


def _one_below_another(tabulars: Sequence[str], cautions: Sequence[str]) -> str:
    """Return an outer `tabular` that holds the `tabulars`, and under them the `cautions`."""
    lines = ["\\\\\n\\noalign{\\medskip}\n".join(tabulars)]
    for caution in cautions:
        lines += [rf"{{\footnotesize {escaped(line)}}}" for line in textwrap.wrap(caution, _CAUTION_LETTERS)]
    return "\n".join([r"\begin{tabular}{@{}l@{}}", "\\\\\n".join(lines), r"\end{tabular}"])


def _caption_lines(table: Results, titles: dict[Column, str]) -> list[str]:
    """Return the table's notes as comments. A last note spells out the tasks whose `titles` are abbreviated."""
    notes = list(table.notes)
    shortened = [column for column in table.columns if column.kind == "task" and titles[column] != column.title]
    if shortened:
        explanations = dict.fromkeys(f"{titles[column]} {column.title}" for column in shortened)
        notes.append(f"Tasks: {', '.join(explanations)}.")
    if not notes:
        return []
    return ["% For the caption:"] + [f"% {escaped(note)}" for note in notes]


def _parts(columns: Sequence[Column]) -> list[list[Column]]:
    """Divide the columns into parts of about equal size. Columns under one heading stay together."""
    if not any(column.heading for column in columns):
        return [list(columns)]
    part_count = ceil(len(columns) / _MOST_ACROSS)
    part_size = ceil(len(columns) / part_count)
    parts: list[list[Column]] = []
    for _, neighbours in under_headings(columns):
        if parts and len(parts[-1]) < part_size and len(parts[-1]) + len(neighbours) <= _MOST_ACROSS:
            parts[-1] += neighbours
        else:
            parts.append(neighbours)
    return parts


def _fitting(
    columns: list[Column], rows: Sequence[Row], titles: dict[Column, str], is_wide: bool
) -> list[list[Column]]:
    """Halve the columns until each part fits a page. The cut is between two headings, if there are several."""
    if len(columns) < 2 or _width(columns, rows, titles, is_wide) <= _PAGE_WIDTH:
        return [columns]
    sizes = [len(neighbours) for _, neighbours in under_headings(columns)]
    if len(sizes) == 1:
        cut = ceil(len(columns) / 2)
    else:
        first_half = sizes[: ceil(len(sizes) / 2)]
        cut = sum(first_half)
    return _fitting(columns[:cut], rows, titles, is_wide) + _fitting(columns[cut:], rows, titles, is_wide)


def _width(columns: Sequence[Column], rows: Sequence[Row], titles: dict[Column, str], is_wide: bool) -> float:
    """Return an estimate of the tabular's width in points, in a document of 10 pt."""
    scale = _SMALL_TYPE if is_wide else 1
    padding = 5 if is_wide else 12

    def widest(texts: Iterable[str]) -> float:
        return scale * max(map(_text_width, texts), default=0) + padding

    def cells(column: Column) -> list[str]:
        figures = [printed(row, column) for row in rows]
        return [f"{value} ± {deviation}" if deviation and not is_wide else f"{value}." for value, deviation in figures]

    label_lines = ["Method"]
    for row in rows:
        label_lines += _label_lines(label_of(row))
    width = widest(label_lines)
    for heading, neighbours in under_headings(columns):
        columns_width = sum(widest(titles[column].split() + cells(column)) for column in neighbours)
        heading_width = widest(_heading_text(heading, len(neighbours)))
        width += max(columns_width, heading_width)
    return width


def _text_width(text: str) -> float:
    """Return the rough width in points of this text in 10 pt Computer Modern."""
    narrow = sum(character in "fijlrt.,:;!()[] " for character in text)
    broad = sum(character.isupper() or character in "mw%&+=-" or not character.isascii() for character in text)
    return 3.4 * narrow + 7.8 * broad + 5.2 * (len(text) - narrow - broad)


def _label_lines(label: str) -> list[str]:
    return textwrap.wrap(label, _LABEL_LETTERS, break_on_hyphens=False)


def _heading_text(heading: str, columns: int) -> list[str]:
    """Return a heading as lines that are about as wide as its columns of figures."""
    return textwrap.wrap(heading, _HEADING_LETTERS * columns, break_long_words=False, break_on_hyphens=False)


def _tabular(columns: Sequence[Column], rows: Sequence[Row], titles: dict[Column, str], is_wide: bool) -> str:
    alignments = "l" + "r" * len(columns)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    if any(column.heading for column in columns):
        lines += _heading_lines(columns)
    lines.append(_line("Method", [_stacked(titles[column]) for column in columns]))
    filled_rows = [row for row in rows if any(column in row.cells for column in columns)]
    for _, rows_of_role in groupby(filled_rows, lambda row: row.role):
        lines.append(r"\midrule")
        for row in rows_of_role:
            lines += _row_lines(row, columns, is_wide)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _heading_lines(columns: Sequence[Column]) -> list[str]:
    """Return a line of the headings, each centred over its columns, and a line of the rules under them."""
    cells = []
    rules = []
    first = 2  # LaTeX counts columns from 1, and the first holds the labels
    for heading, neighbours in under_headings(columns):
        span = len(neighbours)
        last = first + span - 1
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_wrapped(heading, span)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{first}-{last}}}")
        first += span
    return [_line("", cells), " ".join(rules)]


def _wrapped(heading: str, columns: int) -> str:
    lines = _heading_text(heading, columns)
    text = r"\\".join(map(escaped, lines))
    return rf"\shortstack{{{text}}}" if len(lines) > 1 else text


def _row_lines(row: Row, columns: Sequence[Column], is_wide: bool) -> list[str]:
    values = []
    deviations = []
    for column in columns:
        value, deviation = printed(row, column)
        value = value.replace("-", "$-$")
        if column in row.best:
            value = rf"\textbf{{{value}}}"
        if deviation and not is_wide:
            value += rf" $\pm$ {deviation}"
        values.append(value)
        deviations.append(rf"{{\tiny$\pm${deviation}}}" if deviation else "")
    if is_wide and any(deviations):
        return [_line(label_of(row), values, "[-3pt]"), _line("", deviations, "[2pt]")]
    return [_line(label_of(row), values)]


def _line(label: str, cells: Sequence[str], space: str = "") -> str:
    lines = _label_lines(label)
    text = r"\\".join(map(escaped, lines))
    if len(lines) > 1:
        text = rf"\begin{{tabular}}[b]{{@{{}}l@{{}}}}{text}\end{{tabular}}"
    return " & ".join([text, *cells]) + rf" \\{space}"


def _stacked(title: str) -> str:
    """Return a title with each word on a line of its own."""
    words = [escaped(word) for word in title.split()]
    text = r"\\".join(words)
    return rf"\shortstack[r]{{{text}}}" if len(words) > 1 else text


def _abbreviated(columns: Sequence[Column]) -> dict[Column, str]:
    """Return each column's short title. A task keeps its name if another task's name begins in the same way."""
    tasks = {column.title for column in columns if column.kind == "task"}
    starts = [task[: _SHORT - 1].rstrip() for task in tasks]
    titles = {}
    for column in columns:
        start = column.title[: _SHORT - 1].rstrip()
        if column.kind in ("order", "metric", "cost"):
            titles[column] = re.sub(r"\w+", lambda word: _ABBREVIATIONS.get(word[0], word[0]), column.title)
        elif column.kind == "task" and len(column.title) > _SHORT + 1 and starts.count(start) == 1:
            titles[column] = f"{start}."
        else:
            titles[column] = column.title
    return titles
