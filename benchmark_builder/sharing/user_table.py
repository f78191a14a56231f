"""A user's own table of questions and references."""

from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.funnel import Funnel
from benchmark_builder.manifest.metadata import Kind
from benchmark_builder.manifest.writing import Content
from benchmark_builder.tables import Columns, Table, cells, read_table

_NAMES = {
    "question_id": ["qid"],
    "image_path": ["image"],
    "task": ["category"],
    **{name: [] for name in ("image_id", "split", "question", "questions", "answer", "answers", "ocr_tokens")},
}
_REFERENCE = {"answering": "answer", "asking": "question"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "testdev": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")
_ONE_TASK = "all"


def read_user_table(path: Path, kind: Kind) -> Content:
    reference = _REFERENCE[kind]
    table = read_table(path, Columns(_NAMES, required=[["question_id"], [reference, f"{reference}s"]]))
    answer, answers = _singular_and_plural(table, "answer", required=kind == "answering")
    question, questions = _singular_and_plural(table, "question", required=kind == "asking")
    rows = pd.DataFrame(
        {
            "question_id": table.column("question_id", cells.identifier),
            "image_id": [name or None for name in table.column("image_id", cells.label)],
            "image_path": [name or None for name in table.column("image_path", cells.label)],
            "task": _tasks(table) if "task" in table else _ONE_TASK,
            "split": table.column("split", _split) if "split" in table else "test",
            "question": question,
            "answer": answer,
            "source": "user",
        },
        dtype="str",
    ).assign(answers=answers)
    if kind == "asking" and "questions" in table:
        rows["questions"] = questions
    if "ocr_tokens" in table:
        rows["ocr_tokens"] = table.column("ocr_tokens", cells.texts)
    _refuse_repeats(table, rows)
    few = sum(1 < len(one) < 4 for one in answers) if kind == "answering" else 0
    warning = f"{counted(few, 'question')} with two or three answers can never score 100: it takes four that agree."
    funnel = Funnel({path.name: len(rows)})
    return Content(kind, rows, _letters(rows["task"].unique().tolist()), funnel, warnings=[warning] * bool(few))


def _singular_and_plural(table: Table, name: str, required: bool) -> tuple[list[str], list[list[str]]]:
    """The columns `name` and `name`s, such as `answer` and `answers`. Where one is empty, the other fills it in."""

    def one_text(value: Any) -> str:
        if isinstance(value, list) or (isinstance(value, str) and value.strip().startswith(("['", '["'))):
            raise ValueError(f"holds a list. Name the column `{name}s`")
        return cells.text(value).strip()

    single, several = table.column(name, one_text), table.column(f"{name}s", cells.texts)
    for row, (one, many) in enumerate(zip(single, several, strict=True)):
        if required and not "".join(many or [one]).strip():
            raise CvbError(f"{table.place(row)}: there is no {name}.")
    several = [many or [one] for one, many in zip(single, several, strict=True)]
    return [one or mode(sorted(many)) for one, many in zip(single, several, strict=True)], several


def _tasks(table: Table) -> list[str]:
    """Names that differ only in case are one task, under its first spelling."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(cells.keyword(name), name) for name in table.column("task", cells.identifier)]


def _split(value: Any) -> str:
    if (name := cells.keyword(value)) not in _SPLITS:
        raise ValueError(f"must be train, val or test, not {value!r}")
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
    """Each task with its first letter if those are all different, else with ""."""
    letters = {task: task[0].lower() for task in tasks}
    distinct = len(set(letters.values())) == len(tasks) and all(map(str.isalnum, letters.values()))
    return letters if distinct else dict.fromkeys(tasks, "")
