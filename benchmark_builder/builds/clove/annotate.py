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

_MANY = 20_000  # rows, which are worth a second process


class _Batch(NamedTuple):
    rows: pd.DataFrame
    graphs: dict[str, bytes]  # undecoded, by image id
    file: str  # that they are from


def annotate(rows: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """Add `source`, `image_path`, `answers`, `scene_graph`, `scene_graph_mask`, GQA's types, and the program or OCR."""
    source = rows["question_id"].str.replace(":.*", "", regex=True)
    is_textvqa = source == "textvqa"
    parts = [
        *_with_scene_graphs(rows[~is_textvqa], sources),
        *([_with_ocr_graphs(rows[is_textvqa])] if is_textvqa.any() else []),
    ]
    annotated = pd.concat(parts).reindex(rows.index)
    return gqa.with_types(rows).assign(source=source, **annotated)


def _with_scene_graphs(rows: pd.DataFrame, sources: Sources) -> Iterator[pd.DataFrame]:
    """Batches of the new columns for GQA and CRIC rows. The last has the rows whose image has no graph."""
    if rows.empty:
        return
    pending = rows.groupby("image_id").indices

    def batches() -> Iterator[_Batch]:
        for upstream in ("train", "val"):
            for graphs in gqa.read_graphs(sources, upstream):
                wanted = {image: objects for image, objects in graphs.items() if image in pending}
                its = rows.take([row for image in wanted for row in pending.pop(image)])
                yield _Batch(its, wanted, str(sources.find(gqa.graphs_file(upstream))))
        yield _Batch(rows.take([row for left in pending.values() for row in left]), {}, "")

    yield from shared_map(_with_graphs, batches(), len(rows) > _MANY)


def _with_graphs(batch: _Batch) -> pd.DataFrame:
    """The new columns for the batch's rows. Facts come first in a graph, as in the authors' data."""
    rows = batch.rows
    images, asked, answers = (rows[name].tolist() for name in ("image_id", "question", "answer"))
    programs = list(map(gqa.decode_program, rows["program"].tolist(), rows["question_id"].tolist()))
    facts = [found if isinstance(found, list) else None for found in rows.get("facts", [None] * len(rows))]
    items: list[str] = []
    relevant, ends = [], [0]

    @lru_cache(1)  # an image's rows are neighbours, and its graph is quickest to use while it is new
    def graph_of(image: str) -> GraphText:
        return GraphText.of(gqa.decode_objects(batch.graphs.get(image, b"{}"), image, batch.file))

    for image, question, answer, program, triplets in zip(images, asked, answers, programs, facts, strict=True):
        graph = graph_of(image)
        items += (" ".join(triplet) for triplet in triplets or ())
        relevant += [
            *range(ends[-1], len(items)),
            *(len(items) + at for at in graph.relevant_items(() if triplets else program, question, answer)),
        ]
        items += graph.items
        ends.append(len(items))
    mask = np.zeros(len(items), np.int8)
    mask[relevant] = 1
    return _frame(
        rows.index,
        image_path=list(map(gqa.image_path, images)),
        answers=[[answer] for answer in answers],
        scene_graph=pa.ListArray.from_arrays(ends, pa.array(items, pa.string())),
        scene_graph_mask=pa.ListArray.from_arrays(ends, mask),
        program=gqa.program_column(rows),
        **({"facts": facts} if "facts" in rows else {}),
    )


def _with_ocr_graphs(rows: pd.DataFrame) -> pd.DataFrame:
    """The new columns for TextVQA rows, whose scene graph lists the OCR tokens."""
    items, masks = zip(*map(ocr_graph, rows["ocr_tokens"], rows["answers"]), strict=True)
    return _frame(
        rows.index,
        image_path=list(map(textvqa.image_path, rows["image_id"])),
        scene_graph=items,
        scene_graph_mask=masks,
        **{name: rows[name].tolist() for name in ("answers", "ocr_tokens", "ocr_boxes")},
    )


def _frame(index: pd.Index, **columns: object) -> pd.DataFrame:
    return pd.DataFrame({name: column(name, values, index) for name, values in columns.items()})
