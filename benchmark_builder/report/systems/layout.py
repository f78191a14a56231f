"""A layout is the user's TOML file that renames, reorders and hides the rows and columns of a report."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.settings import read_toml
from benchmark_builder.runs.naming import listing, matches

_THE_REST = "*"  # in an order
_CONTROL = " (shuffled images)"

# What cvb adds to a label in parentheses, to say what kind of row it is.
_LAST_MARK = re.compile(
    r" \((?:shuffled images|blind|upper bound|no sequence|published, [a-z ]+|code changed|lookahead|overlap allowed"
    r"|duplicates kept|chosen by [^()]+|[0-9,]+ images? skipped|category|answer|category\+answer)\)$"
)


@dataclass(frozen=True)
class Name:
    """A name is what a report shows for a row or a column."""

    text: str
    latex: str = ""  # the user's raw LaTeX, which stands for `text` in a .tex file
    marks: str = ""  # that follow, such as " (shuffled images)"
    old_label: str = ""  # with its marks, if the layout has changed it

    @property
    def label(self) -> str:
        return self.text + self.marks


class _NewName(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str | None = None
    latex: str | None = None


class _Rows(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    order: list[str] = []
    hide: list[str] = []
    rename: dict[str, str | _NewName] = {}


class _Columns(_Rows, frozen=True):
    add: list[str] = []


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """This is the content of a layout file. A column is given to its methods as the list of its spellings."""

    rows: _Rows = _Rows()
    columns: _Columns = _Columns()

    def row_name(self, label: str) -> Name:
        """Return the name for a row's label. The label's marks stay, unless the layout's key spells them out."""
        forms = _forms(label)
        keys = [(form, form) for form in forms if form in self.rows.rename]
        keys += [(key, forms[-1]) for key in self.rows.rename if matches(forms[-1], key)]
        if label.endswith(_CONTROL):  # a control follows its run, whose label may have a role that the control lacks
            run_label = label.removesuffix(_CONTROL)
            run_keys = (f"{run_label} (upper bound)", f"{run_label} (no sequence)")
            keys += [(key, run_label) for key in run_keys if key in self.rows.rename]
        if not keys:
            return Name(label)
        key, form = keys[0]
        return _name(self.rows.rename[key], form, label.removeprefix(form))

    def hides_row(self, label: str) -> bool:
        return any(_means_row(pattern, label) for pattern in self.rows.hide)

    def row_place(self, label: str, is_by_marks: bool = False) -> int:
        """Return a row's place in the order. With `is_by_marks`, a pattern counts only if it has the row's marks."""
        patterns = [pattern for pattern in self.rows.order if _means_row(pattern, label)]
        if is_by_marks:
            patterns = [pattern for pattern in patterns if not _means_row(pattern, without_marks(label))]
        exact = [pattern for pattern in patterns if pattern in _forms(label)]
        return _place(self.rows.order, exact or patterns)

    def column_name(self, spellings: Sequence[str], title: str) -> Name | None:
        """Return the name for the column that has this `title` now, or None if the layout does not rename it."""
        for key, new_name in self.columns.rename.items():
            if _means_column(key, spellings):
                return _name(new_name, title)
        return None

    def column_text(self, name: str, title: str | None = None, kind: str = "task") -> str:
        """Return the plain text for a task, a metric or a setting, whose title is by default its name."""
        title = title or name
        new_name = self.column_name([name, title, f"{kind}:{name}"], title)
        return title if new_name is None else new_name.text

    def hides_column(self, spellings: Sequence[str]) -> bool:
        return any(_means_column(pattern, spellings) for pattern in self.columns.hide)

    def column_place(self, spellings: Sequence[str]) -> int:
        patterns = [pattern for pattern in self.columns.order if _means_column(pattern, spellings)]
        return _place(self.columns.order, patterns)

    def asks_for_column(self, spellings: Sequence[str]) -> bool:
        """Return whether the layout adds the column, or names it in the order."""
        patterns = [pattern for pattern in (*self.columns.add, *self.columns.order) if pattern != _THE_REST]
        return any(_means_column(pattern, spellings) for pattern in patterns)

    def refuse_unknown_names(self, file: Path, labels: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
        """Refuse a name that means none of the rows' `labels` or of the `columns`. The error lists those."""
        for pattern in (*self.rows.order, *self.rows.hide):
            if not any(_means_row(pattern, label) for label in labels):
                raise CvbError(f"{file}: no row is called {pattern!r}. The rows are:{listing(labels)}")
        for key in self.rows.rename:
            if not any(key in _forms(label) or matches(without_marks(label), key) for label in labels):
                raise CvbError(f"{file}: no row is called {key!r}. The rows are:{listing(labels)}")
        for pattern in (*self.columns.order, *self.columns.hide, *self.columns.rename):
            if not any(_means_column(pattern, spellings) for spellings in columns):
                names = listing(spellings[0] for spellings in columns)
                raise CvbError(f"{file}: no column is called {pattern!r}. The columns are:{names}")


AS_IT_IS = Layout()  # changes nothing


def read_layout(file: Path) -> Layout:
    """Read and check a layout file."""
    try:
        content = read_toml(file)
    except CvbError as error:
        raise CvbError(str(error).replace("Write a Windows path", "Write LaTeX")) from None
    _refuse_unknown_keys(file, "table", content, Layout.__struct_fields__)
    for table, form in (("rows", _Rows), ("columns", _Columns)):
        if isinstance(content.get(table), dict):
            _refuse_unknown_keys(file, f"key of [{table}]", content[table], form.__struct_fields__)
    try:
        layout = msgspec.convert(content, Layout)
    except msgspec.ValidationError as error:
        problem = f"{file}: {error}.".replace("`$.", "`")
        if ".rename" in problem:
            problem += """ Write "old name" = "new name", or "old name" = { text = "new name", latex = '...' }."""
        raise CvbError(problem) from None
    for key, new_name in (*layout.rows.rename.items(), *layout.columns.rename.items()):
        problem = _problem_of(_NewName(new_name) if isinstance(new_name, str) else new_name)
        if problem:
            raise CvbError(f"{file}: the new name of {key!r} {problem}")
    return layout


def without_marks(label: str) -> str:
    """Return a label without the marks that cvb has added to it, such as "(shuffled images)"."""
    return _forms(label)[-1]


def _refuse_unknown_keys(file: Path, what: str, keys: Iterable[str], known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            raise CvbError(f"{file}: {unknown(what, key, known)}")


def _problem_of(new_name: _NewName) -> str:
    """Return the end of a sentence on what is wrong with a new name, or "" if nothing is."""
    texts = [text for text in (new_name.text, new_name.latex) if text is not None]
    if not texts or not all(text.strip() for text in texts):
        return "is empty."
    if any(re.search(r"[\x00-\x1f]", text) for text in texts):
        return r"has a control character. In double quotes, TOML reads \t or \b as one. Write LaTeX in single quotes."
    unescaped = re.sub(r"\\.", "", new_name.latex or "")
    depth = 0
    for character in unescaped:
        depth += (character == "{") - (character == "}")
        if depth < 0:
            break
    if depth or unescaped.count("$") % 2 or unescaped.endswith("\\"):
        return "has LaTeX with a brace, a $ or a backslash that lacks its partner."
    if re.search("[%&#]", unescaped):
        return r"has LaTeX with a bare %, & or #, which would break the table. Write \%, \& or \#."
    return ""


def _name(new_name: str | _NewName, old_text: str, marks: str = "") -> Name:
    if isinstance(new_name, str):
        return Name(new_name.strip(), "", marks, old_text + marks)
    return Name((new_name.text or old_text).strip(), new_name.latex or "", marks, old_text + marks)


def _forms(label: str) -> list[str]:
    """Return the label, and then the label with one more of its marks taken off the end each time."""
    forms = [label]
    while _LAST_MARK.search(forms[-1]):
        forms.append(_LAST_MARK.sub("", forms[-1]))
    return forms


def _means_row(pattern: str, label: str) -> bool:
    """Return whether the pattern matches the label without its marks; or with them, if the pattern has a mark too."""
    forms = _forms(label) if "(" in pattern else [without_marks(label)]
    return any(matches(form, pattern) for form in forms)


def _means_column(pattern: str, spellings: Sequence[str]) -> bool:
    """Return whether the pattern matches any spelling, in any letter case and with spaces or underscores."""

    def plain(text: str) -> str:
        return text.strip().casefold().replace("_", " ")

    return any(matches(plain(spelling), plain(pattern)) for spelling in spellings)


def _place(order: Sequence[str], matching: Sequence[str]) -> int:
    """Return the position of the first matching pattern. Without one, it is the position of "*", or else the end."""
    for pattern in matching:
        if pattern != _THE_REST:
            return order.index(pattern)
    return order.index(_THE_REST) if _THE_REST in order else len(order)
