"""`--details`: a table with a row for each prediction, and what it scored."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError
from benchmark_builder.questions.schema import COLUMNS, RENAMED
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.predictions import LABELS
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.scoring.sequences.stages import UNTRAINED
from benchmark_builder.tables.spreadsheet import to_csv
from benchmark_builder.tables.table import plain_name

if TYPE_CHECKING:
    from benchmark_builder.scoring.vqg import Questions

_OF_THE_MANIFEST = ("image_id", "image_path", "source", "group", "answer_scope")


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise CvbError(f"--details must end in {', '.join(_WRITERS)}, and {path} does not.")


def write_details(
    path: Path, score: Score, scored: "Answers | Questions", predictions: Matched, references: References
) -> None:
    """A prediction that is missing, and scored as wrong, has a row without text."""
    manifest = references.manifest
    raw = [*predictions.raw, None]  # which the position -1 finds
    if isinstance(scored, Answers):
        rows, own = _of_answers(scored, raw, references)
    else:
        rows, own = scored.rows, _of_questions(scored, raw, references)
    known = manifest._arrow(references.split)
    others = [name for name in known.column_names if name in _OF_THE_MANIFEST or name not in COLUMNS.names]
    columns = {name: known[name].take(rows) for name in ("question_id", "task")} | own
    columns |= {name: pa.repeat(value, len(rows)) for name, value in _labels(score).items()}
    reserved = set(map(plain_name, [*own, *LABELS, "trained_on", "episode"]))
    for name in others:
        columns[RENAMED + name if plain_name(name) in reserved else name] = known[name].take(rows)
    with new_file(path) as draft:
        _WRITERS[path.suffix.lower()](pa.table(columns), draft)


def _labels(score: Score) -> dict[str, str]:
    """What the predictions said of how they were made, so that the table scores under the same signature."""
    protocol = protocol_of(score)
    parts = {"novel_group": "novel", "selection": "selection", "skipped_images": "skipped", "shuffled_images": "images"}
    labels = {label: protocol[part] for label, part in parts.items() if part in protocol}
    if score.subset:
        labels["subset"] = "true"
    if "tasks" in protocol and "episodes" in protocol:
        labels["scored_tasks"] = json.dumps(list(score.tasks), ensure_ascii=False)
    return labels


def _of_answers(answers: Answers, raw: list[str | None], references: References) -> tuple[Any, dict[str, Any]]:
    """The rows in the split, and the columns that are not the manifest's."""
    stages, columns = (~np.isnan(answers.scores)).nonzero()
    trained = np.where(stages < answers.stages, stages, UNTRAINED) + 1
    stages, columns, trained = (one[np.argsort(trained, kind="stable")] for one in (stages, columns, trained))
    rows, key = answers.rows[columns], references.key(answers.variant)
    pairs = zip(rows.tolist(), answers.codes[stages, columns].tolist(), strict=True)
    order = answers.order or []
    prefixes = pa.array([order[:count] for count in range(len(order) + 1)], pa.list_(pa.string()))
    return rows, {
        **({"stage": trained, "trained_on": prefixes.take(trained)} if order else {}),
        "question": references.manifest._arrow(references.split, ["question"])[0].take(rows),
        "references": pa.array(references.truths).take(rows),
        "answer": _texts(raw[at] for at in answers.positions[stages, columns]),
        "normalised_answer": _texts(key.normalised(row, answers.texts[at]) if at >= 0 else None for row, at in pairs),
        "accuracy": answers.scores[stages, columns],
    }


def _of_questions(questions: "Questions", raw: list[str | None], references: References) -> dict[str, Any]:
    queries = questions.queries
    return {
        **({} if queries.episodes is None else {"episode": queries.episodes}),
        "answer": references.manifest._arrow(references.split, ["answer"])[0].take(queries.rows),
        "references": pa.array(references.truths).take(queries.rows),
        "question": _texts(raw[at] for at in queries.positions),
        "normalised_question": questions.tokenised(),
        **questions.by_sentence(),
    }


def _texts(texts: Iterable[str | None]) -> pa.Array:
    return pa.array(list(texts), pa.string())


def _csv(table: pa.Table, path: Path) -> None:
    lists = [field.name for field in table.schema if pa.types.is_list(field.type)]
    rows: pd.DataFrame = table.to_pandas()
    rows = rows.assign(**{name: [json.dumps(list(one), ensure_ascii=False) for one in rows[name]] for name in lists})
    path.write_text(to_csv(rows), encoding="utf-8", newline="")


def _json_lines(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        for batch in table.to_batches(50_000):
            file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))


_WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    ".parquet": pq.write_table,
    ".csv": _csv,
    ".jsonl": _json_lines,
}
