"""Reads a user's own table of questions and references."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.exchange.imports.llava_table import from_conversations, from_prompts
from benchmark_builder.exchange.imports.table_images import TableImages, read_images
from benchmark_builder.manifest.metadata import Kind
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.schema import COLUMNS, RENAMED
from benchmark_builder.tables import Columns, Table, cells, read_table
from benchmark_builder.tables.layouts import REFERENCE_LAYOUTS
from benchmark_builder.tables.table import OTHER, Layout, plain_name

_NAMES = {
    "question_id": ["qid", "ques_id"],
    "image_id": ["img_id"],
    "image_path": ["image", "img_path", "images"],
    "task": ["category"],
    "question": ["sent", "text"],
    "split": [],
    "questions": [],
    "answer": [],
    "answers": [],
    "ocr_tokens": [],
    "conversations": ["messages"],
}
_LAYOUTS = [*REFERENCE_LAYOUTS, Layout("Chat messages", {"question_id": "id", "conversations": "messages"})]
_ID_NAME = re.compile(r"(?:.*[\W_]|q|u|uu|question|sample|example)?(?:id|idx|index)", re.IGNORECASE)
_REFERENCE = {"answering": "answer", "asking": "question"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "testdev": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")
_ONE_TASK = "all"


@dataclass(frozen=True)
class UserTable:
    content: Content
    images: TableImages
    has_ids: bool  # if not, its questions are `row-1`, `row-2` and so on


class _IdOptional(Columns):
    """Of these columns, the first required one is the id, and it may be absent.

    The readers still look for the id first, to tell a header from a title and a record from an object around records.
    """

    def require(self, header: Sequence[str]) -> dict[str, str]:
        return Columns.require(replace(self, required=self.required[1:]), header)


def read_user_table(path: Path, kind: Kind, chosen: Mapping[str, str] | None = None) -> UserTable:
    """Return a manifest's content and images from the table at `path`.

    `chosen` holds the values of `--column`, in which "" says that the table has no such column.
    """
    chosen_names = {plain_name(ours) for ours in chosen or ()}
    table = _read(path, kind, chosen or {})
    has_ids = "question_id" in table
    if not has_ids:
        table = _with_row_numbers(table, is_asked_for=plain_name("question_id") in chosen_names)
    table = _with_known_splits(_as_questions(table, kind))
    images = read_images(table, is_chosen=plain_name("image_path") in chosen_names)
    answer, answers, blank_answers = _singular_and_plural(table, "answer", required=kind == "answering")
    question, questions, blank_questions = _singular_and_plural(table, "question", required=kind == "asking")
    rows = pd.DataFrame(
        {
            "question_id": cells.without_decimal_point(table.column("question_id", cells.identifier)),
            "image_id": [name or None for name in cells.without_decimal_point(table.column("image_id", cells.label))],
            "image_path": images.paths,
            "task": _tasks(table) if "task" in table else _ONE_TASK,
            "split": table.column("split", _split) if "split" in table else "test",
            "question": question,
            "answer": answer,
            "source": "user",
        },
        dtype="str",
    ).assign(answers=answers)
    if kind == "asking" and ("questions" in table or max(map(len, questions)) > 1):
        rows["questions"] = questions
    if "ocr_tokens" in table:
        rows["ocr_tokens"] = table.column("ocr_tokens", cells.texts)
    _refuse_repeats(table, rows)
    other_columns = _other_columns(table, without=images.column if images.embedded else None)
    rows = pd.concat([rows, other_columns], axis="columns")
    warnings = _warnings(kind, answers, blank_answers if kind == "answering" else blank_questions)
    letters = _letters(rows["task"].unique().tolist())
    funnel = Funnel({table.path.name: len(rows)})
    content = Content(kind, rows, letters, funnel, warnings=warnings, descriptive=list(other_columns))
    return UserTable(content, images, has_ids)


def _warnings(kind: Kind, answers: list[list[str]], blank_count: int) -> list[str]:
    """Return the warnings on questions with too few `answers` for a full score, and on dropped blank references."""
    warnings: list[str] = []
    if kind == "answering":
        count = sum(len(references) in (2, 3) for references in answers)
        if count:
            warnings.append(
                f"{counted(count, 'question')} with two or three answers can never score 100: it takes four that agree."
            )
    if blank_count:
        warnings.append(f"{counted(blank_count, 'blank reference')} dropped.")
    return warnings


def _read(path: Path, kind: Kind, chosen: Mapping[str, str]) -> Table:
    """Return the table as it is in the file, and say which columns were taken for what."""
    reference = _REFERENCE[kind]
    required = [["question_id"], [reference, f"{reference}s", "conversations"]]
    columns: Columns = _IdOptional(_NAMES, required, _LAYOUTS, keyed=("question_id", reference), keeps_others=True)
    columns = columns.choosing(chosen)
    choices = columns.chosen or {}
    present = {ours: theirs for ours, theirs in choices.items() if theirs}
    absent = choices.keys() - present.keys()
    singular_and_plural = {reference, f"{reference}s"}
    if singular_and_plural & present.keys():  # a column under the other name may well hold a model's outputs
        absent |= singular_and_plural - present.keys()
    names = {ours: aliases for ours, aliases in _NAMES.items() if ours not in absent}
    table = read_table(path, replace(columns, names=names, chosen=present))
    _announce_columns(table)
    return table


def _announce_columns(table: Table) -> None:
    """Say which of the file's columns were taken as cvb's, and which others were kept."""
    taken: list[str] = []
    kept: list[str] = []
    for ours, theirs in table.taken.items():
        if ours.startswith(OTHER):
            kept.append(theirs)
        elif ours == theirs:
            taken.append(ours)
        else:
            taken.append(f"{theirs} as {ours}")
    message = f"Took {', '.join(taken)}."
    if kept:
        message += f" Kept for --by: {a_few(kept, 12)}."
    log.info(message)


def _with_row_numbers(table: Table, is_asked_for: bool) -> Table:
    """Return the table with the ids `row-1`, `row-2` and so on, which no other file's numbering matches by chance.

    Unless that `is_asked_for`, a table that seems to have ids under an unknown name is refused.
    """
    for column in table.cells:
        name = column.removeprefix(OTHER)
        may_be_ids = not is_asked_for and column.startswith(OTHER) and _ID_NAME.fullmatch(name)
        if may_be_ids and len(set(table.column(column, cells.description))) == len(table):
            raise CvbError(
                f"{table.path}: there is no question_id. If {name} holds the ids, pass --column question_id={name}. "
                "To number the rows instead, pass --column question_id="
            )
    log.info(
        "Found no question_id, so the rows are numbered: row-1, row-2 and so on. "
        "If the table has ids, name them with --column question_id=NAME."
    )
    return table.with_columns(question_id=[f"row-{number}" for number in range(1, len(table) + 1)])


def _with_known_splits(table: Table) -> Table:
    """Return the table. If its `split` names parts of a test set, such as `testmini`, that becomes an extra column."""
    if "split" not in table:
        return table
    names = sorted(set(table.column("split", cells.keyword)))
    is_for_training = any(_SPLITS.get(name) == "val" or "train" in name for name in names)
    if is_for_training or set(names) <= _SPLITS.keys():
        return table
    shown_names = [name or "empty cells" for name in names]
    log.info(
        f"The split column has {a_few(shown_names)}, rather than train, val and test. "
        f"All rows are test rows, and the column is kept as {RENAMED}split."
    )
    renamed = {OTHER + name if name == "split" else name: values for name, values in table.cells.items()}
    return replace(table, cells=renamed)


def _as_questions(table: Table, kind: Kind) -> Table:
    """Return the table with a row for each bare question, if it holds conversations or prompts."""
    reference = _REFERENCE[kind]
    is_prompt = plain_name(table.taken.get("question", "")) == "text"
    reference_columns = {name for name in (reference, f"{reference}s") if name in table}
    if is_prompt:
        reference_columns.discard("question")
    if "conversations" in table and not reference_columns:
        return from_conversations(table, kind)
    if is_prompt:
        return from_prompts(table)
    return table


def _other_columns(table: Table, without: str | None) -> pd.DataFrame:
    """Return the columns that cvb has no use for, as text, except the column `without`.

    A column that has a name of cvb's own is renamed.
    """
    reserved = {plain_name(name) for name in (*COLUMNS.names, "split")}
    others: dict[str, list[str | None]] = {}
    for column in table.cells:
        if not column.startswith(OTHER) or column == without:
            continue
        name = column.removeprefix(OTHER).strip()
        while plain_name(name) in reserved or name in others:
            name = RENAMED + name
        others[name] = [text or None for text in cells.without_decimal_point(table.column(column, cells.description))]
    return pd.DataFrame(others, range(len(table)), dtype="str")


def _singular_and_plural(table: Table, name: str, required: bool) -> tuple[list[str], list[list[str]], int]:
    """Return the columns `name` and `name`s, such as `answer` and `answers`, and the number of blanks dropped.

    Blanks are dropped from the lists. Where one column is empty, the other fills it in. A list under the singular name
    counts as the plural.
    """

    def one_or_list(cell: Any) -> str | list[str]:
        return cells.texts(cell) if cells.is_list(cell) else cells.text(cell).strip()

    def listed(cell: Any) -> list[str]:
        # Where a format has lists, a string is one text. In a CSV cell, a comma could as well stand between two.
        if not isinstance(cell, str) or table.has_only_text or cell.lstrip().startswith(("[", "('", '("')):
            return cells.texts(cell)
        return [cell.strip()] if cell.strip() else []

    singular_cells = table.column(name, one_or_list)
    plural_cells = table.column(f"{name}s", listed)
    singles: list[str] = []
    lists: list[list[str]] = []
    blank_count = 0
    for row, (singular_cell, plural_cell) in enumerate(zip(singular_cells, plural_cells, strict=True)):
        if isinstance(singular_cell, list):
            single = ""
            texts = plural_cell or singular_cell
        else:
            single = singular_cell
            texts = plural_cell
        kept = [text for text in texts if text.strip()]
        if required and not kept and not single:
            raise CvbError(f"{table.place(row)}: there is no {name}.")
        blank_count += len(texts) - len(kept)
        references = kept or [single]
        lists.append(references)
        singles.append(single or mode(sorted(references)))
    return singles, lists, blank_count


def _tasks(table: Table) -> list[str]:
    """Return each row's task. Names that differ only in case are one task, under its first spelling."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(cells.keyword(name), name) for name in table.column("task", cells.identifier)]


def _split(value: Any) -> str:
    name = cells.keyword(value)
    if name not in _SPLITS:
        raise ValueError(f"must be train, val or test, not {value!r}. To make all rows test rows, pass --column split=")
    return _SPLITS[name]


def _refuse_repeats(table: Table, rows: pd.DataFrame) -> None:
    repeated = rows.index[rows.duplicated(["task", "question_id"])]
    if len(repeated):
        ids = rows.loc[repeated, "question_id"].unique().tolist()
        raise CvbError(
            f"{table.place(repeated[0])}: a task has the same question_id twice ({a_few(ids)}). "
            "Give each question one row, with all its references in a list."
        )


def _letters(tasks: list[str]) -> dict[str, str]:
    """Return each task's first letter if those are all different letters or digits. Otherwise each task gets ""."""
    letters = {task: task[0].lower() for task in tasks}
    are_distinct = len(set(letters.values())) == len(tasks)
    if are_distinct and all(letter.isalnum() for letter in letters.values()):
        return letters
    return dict.fromkeys(tasks, "")
