"""Adds scene graphs, programs and image paths to the sampled questions. Only their images' graphs are decoded."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark_builder.builds.clove.graph_text import GraphText, ocr_graph
from benchmark_builder.core.second_core import shared_map
from benchmark_builder.questions.schema import column
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import gqa, textvqa

_MANY = 20_000  # more rows than this are worth a second process


class _Batch(NamedTuple):
    rows: pd.DataFrame
    graphs: dict[str, bytes]  # undecoded, by image id
    file: str  # the file that the graphs are from


def annotate(rows: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """Add `source`, `image_path`, `answers`, `scene_graph`, `scene_graph_mask`, GQA's types, and the program or OCR."""
    source = rows["question_id"].str.replace(":.*", "", regex=True)
    is_textvqa = source == "textvqa"
    parts = list(_with_scene_graphs(rows[~is_textvqa], sources))
    if is_textvqa.any():
        parts.append(_with_ocr_graphs(rows[is_textvqa]))
    annotated = pd.concat(parts).reindex(rows.index)
    return gqa.with_types(rows).assign(source=source, **annotated)


def _with_scene_graphs(rows: pd.DataFrame, sources: Sources) -> Iterator[pd.DataFrame]:
    """Yield batches of the new columns for GQA and CRIC rows. The last batch has the rows whose image has no graph."""
    if rows.empty:
        return
    pending_rows = rows.groupby("image_id").indices  # the positions of each image's rows

    def batches() -> Iterator[_Batch]:
        for upstream in ("train", "val"):
            for graphs in gqa.read_graphs(sources, upstream):
                wanted_graphs = {image: objects for image, objects in graphs.items() if image in pending_rows}
                positions: list[int] = []
                for image in wanted_graphs:
                    positions.extend(pending_rows.pop(image))
                file = sources.find(gqa.graphs_file(upstream))
                yield _Batch(rows.take(positions), wanted_graphs, str(file))
        without_graph = [row for image_rows in pending_rows.values() for row in image_rows]
        yield _Batch(rows.take(without_graph), {}, "")

    yield from shared_map(_with_graphs, batches(), len(rows) > _MANY)


def _with_graphs(batch: _Batch) -> pd.DataFrame:
    """Return the new columns for the batch's rows. Facts come first in a graph, as in the authors' data."""
    rows = batch.rows
    images = rows["image_id"].tolist()
    questions = rows["question"].tolist()
    answers = rows["answer"].tolist()
    programs = list(map(gqa.decode_program, rows["program"].tolist(), rows["question_id"].tolist()))
    facts = _facts(rows)
    phrases: list[str] = []  # of all the rows, one row after another
    offsets = [0]  # where each row's phrases begin, and where the last row's end
    relevant: list[int] = []  # positions in `phrases`

    @lru_cache(1)  # an image's rows are neighbours, and its graph is quickest to use while it is new
    def graph_of(image: str) -> GraphText:
        return GraphText.of(gqa.decode_objects(batch.graphs.get(image, b"{}"), image, batch.file))

    for image, question, answer, program, triplets in zip(images, questions, answers, programs, facts, strict=True):
        graph = graph_of(image)
        if triplets:
            phrases += [" ".join(triplet) for triplet in triplets]
            relevant += range(offsets[-1], len(phrases))
            relevant_in_graph = graph.relevant_items((), question, answer)
        else:
            relevant_in_graph = graph.relevant_items(program, question, answer)
        relevant += [len(phrases) + position for position in relevant_in_graph]
        phrases += graph.items
        offsets.append(len(phrases))
    mask = np.zeros(len(phrases), np.int8)
    mask[relevant] = 1
    columns: dict[str, object] = {
        "image_path": [gqa.image_path(image) for image in images],
        "answers": [[answer] for answer in answers],
        "scene_graph": pa.ListArray.from_arrays(offsets, pa.array(phrases, pa.string())),
        "scene_graph_mask": pa.ListArray.from_arrays(offsets, mask),
        "program": gqa.program_column(rows),
    }
    if "facts" in rows:
        columns["facts"] = facts
    return _frame(rows.index, **columns)


def _facts(rows: pd.DataFrame) -> list[list[list[str]] | None]:
    """Return each row's list of triplets, or None for a row that is not CRIC's."""
    if "facts" not in rows:
        return [None] * len(rows)
    return [triplets if isinstance(triplets, list) else None for triplets in rows["facts"]]


def _with_ocr_graphs(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the new columns for TextVQA rows, whose scene graph lists the OCR tokens."""
    graphs = []
    masks = []
    for tokens, answers in zip(rows["ocr_tokens"], rows["answers"], strict=True):
        phrases, mask = ocr_graph(tokens, answers)
        graphs.append(phrases)
        masks.append(mask)
    return _frame(
        rows.index,
        image_path=[textvqa.image_path(image) for image in rows["image_id"]],
        scene_graph=graphs,
        scene_graph_mask=masks,
        answers=rows["answers"].tolist(),
        ocr_tokens=rows["ocr_tokens"].tolist(),
        ocr_boxes=rows["ocr_boxes"].tolist(),
    )


def _frame(index: pd.Index, **columns: object) -> pd.DataFrame:
    return pd.DataFrame({name: column(name, values, index) for name, values in columns.items()})
