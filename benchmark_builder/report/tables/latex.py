"""Writes the results table as LaTeX that needs only `booktabs`."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import ceil

from benchmark_builder.report.systems.layout import Name
from benchmark_builder.report.tables.cells import label_of, printed
from benchmark_builder.report.tables.columns import Column, under_headings
from benchmark_builder.report.tables.latex_text import CHARACTER_DEFINITION, CHARACTER_MACRO, escaped
from benchmark_builder.report.tables.raw_latex import BOX_DEFINITION, BOX_MACRO, boxed, printed_text
from benchmark_builder.report.tables.results import Results, Row

_WIDE = 7  # columns of figures, from which a table is set tightly
_MOST_ACROSS = 12  # columns of figures under headings. A table with more continues below.
_HEADING_LETTERS = 8  # of a heading's line, for each column under the heading
_LABEL_LETTERS = 32  # of a line of a row's label
_WORD_WIDTH = 200  # points, of a word of a title or heading. A wider word is broken.
_WORD_LETTERS = 20  # of a line of such a word
_LABEL_EMS = 15  # the widest line of a row's label in raw LaTeX
_TITLE_EMS = 9  # likewise, of a title or a heading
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
    if BOX_MACRO in text:
        text = f"{BOX_DEFINITION}\n{text}"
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

    def raw_width(text: str, name: Name, ems: int) -> float:
        return scale * min(10 * ems, _text_width(printed_text(_with_raw(text, name)))) + padding

    def title_width(column: Column) -> float:
        if column.new_title and column.new_title.latex:
            return raw_width(column.title, column.new_title, _TITLE_EMS)
        return widest(_title_lines(titles[column]))

    width = widest(["Method"])
    for row in rows:
        if row.new_name and row.new_name.latex:
            width = max(width, raw_width(label_of(row), row.new_name, _LABEL_EMS))
        else:
            width = max(width, widest(_label_lines(label_of(row))))
    for heading, neighbours in under_headings(columns):
        columns_width = sum(max(title_width(column), widest(cells(column))) for column in neighbours)
        heading_width = widest(_heading_text(heading, len(neighbours)))
        new_heading = neighbours[0].new_heading
        if new_heading and new_heading.latex:
            heading_width = raw_width(heading, new_heading, _TITLE_EMS)
        width += max(columns_width, heading_width)
    return width


def _text_width(text: str) -> float:
    """Return the rough width in points of this text in 10 pt Computer Modern."""
    narrow = sum(character in "fijlrt.,:;!()[] " for character in text)
    broad = sum(character.isupper() or character in "mw%&+=-" or not character.isascii() for character in text)
    broadest = sum(character in "MW" for character in text)
    return 3.4 * narrow + 7.8 * broad + 2.5 * broadest + 5.2 * (len(text) - narrow - broad)


def _label_lines(label: str) -> list[str]:
    return textwrap.wrap(label, _LABEL_LETTERS, break_on_hyphens=False)


def _title_lines(title: str) -> list[str]:
    """Return a title's words, each for a line of its own. A long word is broken into several."""
    lines: list[str] = []
    for word in title.split():
        if _text_width(word) <= _WORD_WIDTH:
            lines.append(word)
        else:
            lines += textwrap.wrap(word, _WORD_LETTERS, break_on_hyphens=False)
    return lines


def _with_raw(text: str, name: Name) -> str:
    """Return a text that holds a new name as LaTeX. The name is the user's raw LaTeX, and the rest is escaped."""
    before, _, after = text.rpartition(name.label)
    parts = [escaped(before), name.latex, escaped(name.marks + after)]
    return " ".join(part for part in parts if part)


def _heading_text(heading: str, columns: int) -> list[str]:
    """Return a heading as lines that are about as wide as its columns of figures."""
    words = " ".join(_title_lines(heading))
    return textwrap.wrap(words, _HEADING_LETTERS * columns, break_long_words=False, break_on_hyphens=False)


def _tabular(columns: Sequence[Column], rows: Sequence[Row], titles: dict[Column, str], is_wide: bool) -> str:
    alignments = "l" + "r" * len(columns)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    if any(column.heading for column in columns):
        lines += _heading_lines(columns)
    lines.append(_line("Method", [_title(column, titles[column]) for column in columns]))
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
        text = _wrapped(heading, span)
        new_heading = neighbours[0].new_heading
        if new_heading and new_heading.latex:
            text = boxed(_with_raw(heading, new_heading), _TITLE_EMS)
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{text}}}")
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
        return [_line(_label(row), values, "[-3pt]"), _line("", deviations, "[2pt]")]
    return [_line(_label(row), values)]


def _line(first_cell: str, cells: Sequence[str], space: str = "") -> str:
    return " & ".join([first_cell, *cells]) + rf" \\{space}"


def _label(row: Row) -> str:
    """Return the row's label as LaTeX. A long label has several lines."""
    if row.new_name and row.new_name.latex:
        return boxed(_with_raw(label_of(row), row.new_name), _LABEL_EMS)
    lines = _label_lines(label_of(row))
    text = r"\\".join(map(escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _title(column: Column, title: str) -> str:
    """Return the column's title as LaTeX, with each word on a line of its own unless the title is raw LaTeX."""
    if column.new_title and column.new_title.latex:
        return boxed(column.new_title.latex, _TITLE_EMS)
    words = [escaped(word) for word in _title_lines(title)]
    text = r"\\".join(words)
    return rf"\shortstack[r]{{{text}}}" if len(words) > 1 else text


def _abbreviated(columns: Sequence[Column]) -> dict[Column, str]:
    """Return each column's short title.

    A title from a layout stays whole, and so does a task's name if another task's name begins in the same way.
    """
    tasks = {column.title for column in columns if column.kind == "task"}
    starts = [task[: _SHORT - 1].rstrip() for task in tasks]
    titles = {}
    for column in columns:
        start = column.title[: _SHORT - 1].rstrip()
        if column.new_title:
            titles[column] = column.title
        elif column.kind in ("order", "metric", "cost"):
            titles[column] = re.sub(r"\w+", lambda word: _ABBREVIATIONS.get(word[0], word[0]), column.title)
        elif column.kind == "task" and len(column.title) > _SHORT + 1 and starts.count(start) == 1:
            titles[column] = f"{start}."
        else:
            titles[column] = column.title
    return titles
