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
    """One step of a question's program. `dependencies` are the positions of the steps whose results it uses."""

    operation: str
    argument: str
    dependencies: tuple[int, ...] = ()


class Relation(Record):
    """A relation to another object of the scene graph. `object` is the id of that object."""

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
    """Return the paths of the split's `*_all_questions` files that `sources` has."""
    return [f"gqa/{name}" for name in sources.names("gqa", f"{split}_all_questions*.json")]


def image_id(upstream: str) -> str:
    """Return cvb's id for GQA's id of an image. GQA's numbered images are Visual Genome's, which CRIC uses too."""
    return f"vg:{upstream}" if upstream.isdigit() else f"gqa:{upstream}"


def image_path(image_id: str) -> str:
    return f"gqa/images/{image_id.partition(':')[2]}.jpg"


def read_questions(sources: Sources, path: str) -> Iterator[pd.DataFrame]:
    """Yield batches of `question_id`, `image_id`, `question`, `answer`, and `program` and `types` as undecoded JSON."""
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
    """Return undecoded JSON values as a string column, without making a Python string of each value."""
    offsets = pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int64))
    data = pa.py_buffer(b"".join(values))
    return pd.array(pa.LargeStringArray.from_buffers(len(values), offsets, data), "str")


def with_types(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with their `types` decoded into the columns `TYPES`, which are null for another source's rows."""
    codes, distinct = rows.get("types", pd.Series("{}", rows.index)).fillna("{}").factorize()
    decoded = [msgspec.structs.astuple(_decode_types(text)) for text in distinct]
    types = pd.DataFrame(decoded, columns=TYPES, dtype="str").take(codes).set_axis(rows.index)
    return rows.drop(columns="types", errors="ignore").join(types.mask(types == ""))


def _decode_types(text: str) -> _Types:
    try:
        types: _Types | None = msgspec.json.decode(text, type=_Types | None)
    except ValueError as error:
        raise CvbError(f"One of GQA's questions has a broken `types` field: {error}.") from None
    return _Types() if types is None else types


def program_column(rows: pd.DataFrame) -> pa.ListArray:
    """Return the rows' programs, decoded all at once and on every core."""
    program_type = _PROGRAMS[0].type
    if rows.empty:
        return pa.array([], program_type)
    json_lines = _json_lines(rows["program"])
    try:
        options = arrow_json.ParseOptions(_PROGRAMS, unexpected_field_behavior="ignore")
        programs = arrow_json.read_json(json_lines, parse_options=options)[0].combine_chunks()
        step_fields = programs.flatten().flatten()
        if not programs.null_count and not any(field.null_count for field in step_fields):
            return programs
    except pa.ArrowException:
        pass
    # One by one is slower, but fills in what a step may leave out, and names a question whose program is broken.
    decoded = list(map(decode_program, rows["program"], rows["question_id"]))
    return pa.array(msgspec.to_builtins(decoded), program_type)


def _json_lines(programs: pd.Series) -> pa.Buffer:
    """Return the undecoded programs as JSON Lines, with one object `{"program": ...}` on each line."""
    lines = pa.chunked_array(pa.array('{"program":' + programs + "}\0")).combine_chunks()
    _, _, characters = lines.buffers()
    length = pc.sum(pc.binary_length(lines)).as_py()
    return pa.py_buffer(characters.to_pybytes()[:length].translate(_ONE_PER_LINE))


def decode_program(program: str, question_id: str) -> list[Step]:
    """Return the steps of a program in JSON. `question_id` names the question in the error for a broken program."""
    try:
        return _PROGRAM.decode(program)
    except ValueError as error:
        raise CvbError(f"GQA's question {question_id} has a broken `semantic` field: {error}.") from None


def read_object_names(sources: Sources, split: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each image's id, and the distinct names of the objects in its scene graph."""
    return chain.from_iterable(read_keyed(sources, graphs_file(split), _NamesOnly, _GRAPH_OPENING, _object_names))


def _object_names(batch: dict[str, _NamesOnly]) -> list[tuple[str, list[str]]]:
    images = []
    for upstream_id, graph in batch.items():
        names = {scene_object.name for scene_object in graph.objects.values()}
        images.append((image_id(upstream_id), sorted(names)))
    return images


def read_graphs(sources: Sources, split: str) -> Iterator[dict[str, bytes]]:
    """Yield batches that map an image's id to the objects of its scene graph, as undecoded JSON."""
    return read_keyed(sources, graphs_file(split), _Graph, _GRAPH_OPENING, _by_image, share=False)


def _by_image(batch: dict[str, _Graph]) -> dict[str, bytes]:
    return {image_id(upstream): bytes(graph.objects) for upstream, graph in batch.items()}


def decode_objects(objects: bytes, image: str, file: str) -> Objects:
    """Return a scene graph's objects by id. `image` and `file` name the place in the error for a broken graph."""
    try:
        return _OBJECTS.decode(objects)
    except ValueError as error:
        upstream_id = image.partition(":")[2]
        raise CvbError(f"{file}: record {upstream_id!r}: {error}.") from None
