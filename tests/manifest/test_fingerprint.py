import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from benchmark_builder.manifest.fingerprint import fingerprint

SCHEMA = pa.schema({"question_id": pa.string(), "answers": pa.list_(pa.string())})
cells = st.lists(st.none() | st.lists(st.text("ab", max_size=2), max_size=2), min_size=1, max_size=4)


def table(answers):
    return pa.table([list(map(str, range(len(answers)))), answers], SCHEMA.names).cast(SCHEMA)


@given(cells, cells)
def test_equal_exactly_when_the_content_is(one, other):
    if any(cell is not None for cell in one + other):
        assert (fingerprint({"test": table(one)}) == fingerprint({"test": table(other)})) == (one == other)


@given(cells)
def test_order_chunks_paths_and_empty_columns_do_not_count(answers):
    rows = table(answers)
    changed = pa.concat_tables([rows[1:], rows[:1]]).append_column("image_path", [["a.jpg"] * len(rows)])
    changed = changed.append_column("new", pa.nulls(len(rows), pa.string()))
    assert fingerprint({"test": changed, "val": rows[:0]}) == fingerprint({"test": rows}) != fingerprint({"val": rows})
