"""Gives sampled questions the manifest's remaining columns. Only their own photos' graphs are decoded."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark_builder.clove.graph_text import GraphText, ocr_graph
from benchmark_builder.manifest.schema import column
from benchmark_builder.sources import gqa, textvqa
from benchmark_builder.sources.folder import Sources

_NO_GRAPH = GraphText.of({})


def describe(rows: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    source = rows["question_id"].str.replace(":.*", "", regex=True)
    reading = source == "textvqa"
    parts = [
        *_with_scene_graphs(rows[~reading], sources),
        *([_with_ocr_graphs(rows[reading])] if reading.any() else []),
    ]
    described = pd.concat(parts).reindex(rows.index)
    return rows.assign(source=source, **described)


def _with_scene_graphs(rows: pd.DataFrame, sources: Sources) -> Iterator[pd.DataFrame]:
    if rows.empty:
        return
    waiting = rows.groupby("image_id").indices
    for upstream in ("train", "val"):
        for graphs in gqa.read_graphs(sources, upstream, waiting):
            texts = {photo: GraphText.of(objects) for photo, objects in graphs.items()}
            yield _with_graphs(rows.take([row for photo in texts for row in waiting.pop(photo)]), texts)
    yield _with_graphs(rows.take([row for left in waiting.values() for row in left]), {})


def _with_graphs(rows: pd.DataFrame, graphs: dict[str, GraphText]) -> pd.DataFrame:
    """A knowledge question's facts lead its graph, as in the authors' data."""
    photos, asked, answers = (rows[name].tolist() for name in ("image_id", "question", "answer"))
    programs = list(map(gqa.decode_program, rows["program"].tolist(), rows["question_id"].tolist()))
    facts = [found if isinstance(found, list) else None for found in rows.get("facts", [None] * len(rows))]
    items: list[str] = []
    marked, ends = [], [0]
    for photo, question, answer, program, triplets in zip(photos, asked, answers, programs, facts, strict=True):
        graph = graphs.get(photo, _NO_GRAPH)
        items += (" ".join(triplet) for triplet in triplets or ())
        marked += [
            *range(ends[-1], len(items)),
            *(len(items) + at for at in graph.marked(() if triplets else program, question, answer)),
        ]
        items += graph.items
        ends.append(len(items))
    mask = np.zeros(len(items), np.int8)
    mask[marked] = 1
    return _frame(
        rows.index,
        image_path=list(map(gqa.image_path, photos)),
        answers=[[answer] for answer in answers],
        scene_graph=pa.ListArray.from_arrays(ends, pa.array(items, pa.string())),
        scene_graph_mask=pa.ListArray.from_arrays(ends, mask),
        program=gqa.program_column(rows),
        **({"facts": facts} if "facts" in rows else {}),
    )


def _with_ocr_graphs(rows: pd.DataFrame) -> pd.DataFrame:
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
