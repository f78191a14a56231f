"""The columns of a manifest's question tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

SPLITS = ("train", "val", "test")

EPISODE_TABLES = {"test": "episodes", "val": "val_episodes"}
IMAGE_CHECKSUMS = "image_checksums"  # a table of an import

_TEXTS = pa.list_(pa.string())

REQUIRED = pa.schema(
    {
        "question_id": pa.string(),
        "image_id": pa.string(),
        "image_path": pa.string(),
        "task": pa.string(),
        "question": pa.string(),
        "answer": pa.string(),
        "answers": _TEXTS,
        "source": pa.string(),
    }
)
OPTIONAL = pa.schema(
    {
        "questions": _TEXTS,
        "group": pa.string(),
        "answer_scope": pa.string(),
        "scene_graph": _TEXTS,
        "scene_graph_mask": pa.list_(pa.int8()),
        "predicted_scene_graph": _TEXTS,
        "program": pa.list_(
            pa.struct({"operation": pa.string(), "argument": pa.string(), "dependencies": pa.list_(pa.int32())})
        ),
        "facts": pa.list_(_TEXTS),
        "ocr_tokens": _TEXTS,
        "ocr_boxes": pa.list_(pa.list_(pa.float32())),
    }
)
COLUMNS = pa.unify_schemas([REQUIRED, OPTIONAL])
# Any other column is text that describes a question, for `cvb score --by`, and is no part of the fingerprint.
RENAMED = "user_"  # goes before the name of a user's column that is one of the above


def question_table(rows: pd.DataFrame, descriptive: Sequence[str] = ()) -> pa.Table:
    """`rows` as an Arrow table: the schema's columns in its order and types, and then the `descriptive` ones."""
    fields = [field for field in COLUMNS if field.name in REQUIRED.names or field.name in rows]
    schema = pa.schema([*fields, *(pa.field(name, pa.string()) for name in descriptive)])
    return pa.Table.from_pandas(rows, schema, preserve_index=False).replace_schema_metadata()


def other_table(rows: pd.DataFrame) -> pa.Table:
    """A table that holds no questions, such as `images`, as an Arrow table with the schema's string type."""
    table = pa.Table.from_pandas(rows, preserve_index=False)
    return table.cast(
        pa.schema(one.with_type(pa.string()) if one.type == pa.large_string() else one for one in table.schema)
    )


def single_answer_lists(rows: pd.DataFrame) -> pd.Series:
    """The `answers` column for rows with one reference each: a list of only the row's `answer`."""
    answers = pa.table({"answer": rows["answer"]})["answer"].cast(pa.string()).combine_chunks()
    return column("answers", pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32), answers), rows.index)


def column(name: str, values: object, index: pd.Index) -> pd.Series:
    """`values` as an Arrow-backed column of the schema's type for `name`. Lists take a tenth of the memory this way."""
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, COLUMNS.field(name).type)), index=index)
