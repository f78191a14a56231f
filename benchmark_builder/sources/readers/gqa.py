"""GQA: questions with their programs, and scene graphs."""

from collections.abc import Iterator
from itertools import chain

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from benchmark_builder.core.errors import CvbError
from benchmark_builder.questions.schema import COLUMNS
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_keyed, text_table

IMAGES = "gqa/images/*.jpg"
TYPES = ["question_type", "semantic_type", "detailed_type"]  # its structural, semantic and detailed type

_QUESTION_OPENING = rb'"\d+"\s*:\s*\{'
_GRAPH_OPENING = rb'"\w+"\s*:\s*\{\s*"(?:width|height|objects|location|weather)"'


class Step(Record):
    operation: str
    argument: str
    dependencies: tuple[int, ...] = ()


class Relation(Record):
    name: str
    object: str


class SceneObject(Record):
    name: str
    attributes: tuple[str, ...] = ()
    relations: tuple[Relation, ...] = ()


Objects = dict[str, SceneObject]


class _Question(Record):
    image_id: str = msgspec.field(name="imageId")
    question: str
    answer: str
    semantic: msgspec.Raw
    types: msgspec.Raw = msgspec.Raw(b"{}")


class _Types(Record):
    structural: str | None = None
    semantic: str | None = None
    detailed: str | None = None


class _Graph(Record):
    objects: msgspec.Raw


class _Named(Record):
    name: str


class _NamesOnly(Record):
    objects: dict[str, _Named]


_PROGRAM = msgspec.json.Decoder(list[Step])
_PROGRAMS = pa.schema([COLUMNS.field("program")])
_ONE_PER_LINE = bytes.maketrans(b"\r\n\0", b"  \n")  # JSON has none of the three inside a string
_OBJECTS = msgspec.json.Decoder(Objects)


def balanced_file(split: str) -> str:
    return f"gqa/{split}_balanced_questions.json"


def graphs_file(split: str) -> str:
    return f"gqa/{split}_sceneGraphs.json"


def unbalanced_files(sources: Sources, split: str) -> list[str]:
    return [f"gqa/{name}" for name in sources.names("gqa", f"{split}_all_questions*.json")]


def image_id(upstream: str) -> str:
    """GQA's numbered images are Visual Genome's, which CRIC uses too."""
    return f"vg:{upstream}" if upstream.isdigit() else f"gqa:{upstream}"


def image_path(image_id: str) -> str:
    return f"gqa/images/{image_id.partition(':')[2]}.jpg"


def read_questions(sources: Sources, path: str) -> Iterator[pd.DataFrame]:
    """Batches of `question_id`, `image_id`, `question`, `answer`, and `program` and `types` as undecoded JSON."""
    return read_keyed(sources, path, _Question, _QUESTION_OPENING, _question_rows)


def _question_rows(batch: dict[str, _Question]) -> pd.DataFrame:
    records = batch.values()
    rows = text_table(
        question_id=list(batch),
        image_id=[record.image_id for record in records],
        question=[record.question for record in records],
        answer=[record.answer for record in records],
    )
    images = rows["image_id"]
    return rows.assign(
        question_id="gqa:" + rows["question_id"],
        image_id=("vg:" + images).where(images.str.isdigit(), "gqa:" + images),
        program=_as_text([record.semantic for record in records]),
        types=_as_text([record.types for record in records]),
    )


def _as_text(values: list[msgspec.Raw]) -> pd.api.extensions.ExtensionArray:
    ends = pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int64))
    return pd.array(pa.LargeStringArray.from_buffers(len(values), ends, pa.py_buffer(b"".join(values))), "str")


def with_types(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with their `types` decoded into the columns `TYPES`. Those are empty for another source's rows."""
    codes, distinct = rows.get("types", pd.Series("{}", rows.index)).fillna("{}").factorize()
    try:
        decoded = [
            msgspec.structs.astuple(msgspec.json.decode(one, type=_Types | None) or _Types()) for one in distinct
        ]
    except ValueError as error:
        raise CvbError(f"One of GQA's questions has a broken `types` field: {error}.") from None
    types = pd.DataFrame(decoded, columns=TYPES, dtype="str").take(codes).set_axis(rows.index)
    return rows.drop(columns="types", errors="ignore").join(types.mask(types == ""))


def program_column(rows: pd.DataFrame) -> pa.ListArray:
    """The rows' programs, decoded all at once and on every core."""
    if rows.empty:
        return pa.array([], _PROGRAMS[0].type)
    lines = pa.chunked_array(pa.array('{"program":' + rows["program"] + "}\0")).combine_chunks()
    text = lines.buffers()[2].to_pybytes()[: pc.sum(pc.binary_length(lines)).as_py()].translate(_ONE_PER_LINE)
    try:
        options = arrow_json.ParseOptions(_PROGRAMS, unexpected_field_behavior="ignore")
        programs = arrow_json.read_json(pa.py_buffer(text), parse_options=options)[0].combine_chunks()
        if not any(part.null_count for part in (programs, *programs.flatten().flatten())):
            return programs
    except pa.ArrowException:
        pass
    # One by one is slower, but fills in what a step may leave out, and names a question whose program is broken.
    return pa.array(
        msgspec.to_builtins(list(map(decode_program, rows["program"], rows["question_id"]))), _PROGRAMS[0].type
    )


def decode_program(program: str, question_id: str) -> list[Step]:
    try:
        return _PROGRAM.decode(program)
    except ValueError as error:
        raise CvbError(f"GQA's question {question_id} has a broken `semantic` field: {error}.") from None


def read_object_names(sources: Sources, split: str) -> Iterator[tuple[str, list[str]]]:
    """Each image's id, and the distinct names in its graph."""
    return chain.from_iterable(read_keyed(sources, graphs_file(split), _NamesOnly, _GRAPH_OPENING, _object_names))


def _object_names(batch: dict[str, _NamesOnly]) -> list[tuple[str, list[str]]]:
    return [(image_id(key), sorted({item.name for item in graph.objects.values()})) for key, graph in batch.items()]


def read_graphs(sources: Sources, split: str) -> Iterator[dict[str, bytes]]:
    """Batches of each image's objects, as undecoded JSON."""
    return read_keyed(sources, graphs_file(split), _Graph, _GRAPH_OPENING, _by_image, share=False)


def _by_image(batch: dict[str, _Graph]) -> dict[str, bytes]:
    return {image_id(upstream): bytes(graph.objects) for upstream, graph in batch.items()}


def decode_objects(objects: bytes, image: str, file: str) -> Objects:
    try:
        return _OBJECTS.decode(objects)
    except ValueError as error:
        raise CvbError(f"{file}: record {image.partition(':')[2]!r}: {error}.") from None
