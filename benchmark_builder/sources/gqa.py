"""GQA: questions with their programs, and scene graphs."""

from collections.abc import Collection, Iterator

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.errors import CvbError
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_keyed

PHOTOS = "gqa/images/*.jpg"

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


class _Graph(Record):
    objects: msgspec.Raw


class _Named(Record):
    name: str


class _NamesOnly(Record):
    objects: dict[str, _Named]


_PROGRAM = msgspec.json.Decoder(list[Step])
_OBJECTS = msgspec.json.Decoder(Objects)


def balanced_file(split: str) -> str:
    return f"gqa/{split}_balanced_questions.json"


def graphs_file(split: str) -> str:
    return f"gqa/{split}_sceneGraphs.json"


def unbalanced_files(sources: Sources, split: str) -> list[str]:
    return [f"gqa/{name}" for name in sources.names("gqa", f"{split}_all_questions*.json")]


def image_id(upstream: str) -> str:
    """GQA's numbered photos are Visual Genome's, which CRIC uses too."""
    return f"vg:{upstream}" if upstream.isdigit() else f"gqa:{upstream}"


def image_path(image_id: str) -> str:
    return f"gqa/images/{image_id.partition(':')[2]}.jpg"


def read_questions(sources: Sources, path: str) -> Iterator[pd.DataFrame]:
    """Batches of `question_id`, `image_id`, `question`, `answer`, and `program` as undecoded JSON."""
    for batch in read_keyed(sources, path, _Question, _QUESTION_OPENING):
        records = batch.values()
        photos = pd.Series([record.image_id for record in records], dtype="str")
        programs = pa.array([bytes(record.semantic) for record in records], pa.large_binary())
        yield pd.DataFrame(
            {
                "question_id": "gqa:" + pd.Series(list(batch), dtype="str"),
                "image_id": ("vg:" + photos).where(photos.str.isdigit(), "gqa:" + photos),
                "question": pd.Series([record.question for record in records], dtype="str"),
                "answer": pd.Series([record.answer for record in records], dtype="str"),
                "program": pd.Series(pc.cast(programs, pa.large_string(), safe=False), dtype="str"),
            }
        )


def decode_program(program: str, question_id: str) -> list[Step]:
    try:
        return _PROGRAM.decode(program)
    except ValueError as error:
        raise CvbError(f"GQA's question {question_id} has a broken `semantic` field: {error}.") from None


def read_object_names(sources: Sources, split: str) -> Iterator[tuple[str, list[str]]]:
    """Each photo's id, and the distinct names in its graph."""
    for batch in read_keyed(sources, graphs_file(split), _NamesOnly, _GRAPH_OPENING):
        for upstream, graph in batch.items():
            yield image_id(upstream), sorted({item.name for item in graph.objects.values()})


def read_graphs(sources: Sources, split: str, wanted: Collection[str]) -> Iterator[dict[str, Objects]]:
    """Batches of the wanted photos' objects. The other graphs are never decoded."""
    for batch in read_keyed(sources, graphs_file(split), _Graph, _GRAPH_OPENING):
        graphs = {}
        for upstream, graph in batch.items():
            if (photo := image_id(upstream)) in wanted:
                try:
                    graphs[photo] = _OBJECTS.decode(graph.objects)
                except ValueError as error:
                    raise CvbError(f"{sources.find(graphs_file(split))}: record {upstream!r}: {error}.") from None
        yield graphs
