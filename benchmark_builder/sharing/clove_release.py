"""Reads the authors' release of CLOVE. Written from descriptions, and not tested on the real files."""

from typing import Annotated, Any, Literal

import msgspec
import pandas as pd

from benchmark_builder import recipes
from benchmark_builder.clove.recipe import FunctionRecipe, SceneRecipe
from benchmark_builder.funnel import Funnel
from benchmark_builder.manifest.schema import column
from benchmark_builder.manifest.writing import Content
from benchmark_builder.sources import gqa, textvqa
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole

SPLITS = {"train": "train", "test": "val"}  # ours, and theirs
SEPARATOR = " [SEP]"


class _Fact(Record):
    triplet: list[str]


class _Question(Record):
    question_id: str | int
    image_id: str | int
    image_source: Literal["vg", "textvqa"]
    question: str
    answer: str
    answers: Annotated[list[str], msgspec.Meta(min_length=1)]
    gt_scene_graph_seq: list[str] | None
    gt_scene_graph_mask: list[Literal[0, 1]] | None
    pred_scene_graph_seq: list[str] | None
    program: Any = None
    supporting_fact: list[_Fact] | None = None
    ocr_tokens: list[str] | None = None
    ocr_info: list[textvqa.Word] | None = None


def stage(benchmark: str, task: str, letter: str) -> str:
    """The authors' name for a task, as in their file names: "a#ShopAndDining" or "object"."""
    return f"{letter}#{task}" if benchmark == "clove-scene" else task


def file_name(benchmark: str, task: str, letter: str, split: str) -> str:
    start = "scene/scene" if benchmark == "clove-scene" else "function/functional"
    return f"{start}_{stage(benchmark, task, letter)}_{SPLITS[split]}.json"


def files(benchmark: str) -> dict[str, tuple[str, str]]:
    """The path of each file of the release, with its task and our split."""
    return {
        f"clove/{file_name(benchmark, task, letter, split)}": (task, split)
        for task, letter in _recipe(benchmark).letters.items()
        for split in SPLITS
    }


def read(benchmark: str, sources: Sources) -> Content:
    recipe = _recipe(benchmark)
    parts = [_rows(read_whole(sources, path, list[_Question]), *cell) for path, cell in files(benchmark).items()]
    rows = pd.concat(parts, ignore_index=True)
    if isinstance(recipe, SceneRecipe):
        rows["answer_scope"] = rows["answer"].isin(recipe.answers.common).map({True: "common", False: "unique"})
    return Content("answering", rows, recipe.letters, Funnel({"CLOVE": len(rows)}))


def _recipe(benchmark: str) -> Any:
    return recipes.resolve(benchmark, SceneRecipe if benchmark == "clove-scene" else FunctionRecipe, None, {}, False)


def _rows(records: list[_Question], task: str, split: str) -> pd.DataFrame:
    paths = {"vg": gqa.image_path, "textvqa": textvqa.image_path}
    source = "cric" if task == "knowledge" else "gqa"
    columns = {
        "question_id": [str(one.question_id) for one in records],
        "image_id": [str(one.image_id) for one in records],
        "image_path": [paths[one.image_source](f":{one.image_id}") for one in records],
        "source": ["textvqa" if one.image_source == "textvqa" else source for one in records],
        "question": [one.question for one in records],
        "answer": [one.answer for one in records],
        "answers": [one.answers for one in records],
        "scene_graph": [_phrases(one.gt_scene_graph_seq) for one in records],
        "scene_graph_mask": [one.gt_scene_graph_mask or [] for one in records],
        "predicted_scene_graph": [_phrases(one.pred_scene_graph_seq) for one in records],
        "program": [_program(one.program) for one in records],
        "facts": [[fact.triplet for fact in one.supporting_fact or ()] or None for one in records],
        "ocr_tokens": [one.ocr_tokens for one in records],
        "ocr_boxes": [[textvqa.corners(word.bounding_box) for word in one.ocr_info or ()] or None for one in records],
    }
    index = pd.RangeIndex(len(records))
    return pd.DataFrame({name: column(name, values, index) for name, values in columns.items()}).assign(
        task=task, split=split
    )


def _phrases(sequence: list[str] | None) -> list[str]:
    return [phrase.strip().removesuffix(SEPARATOR.strip()).strip() for phrase in sequence or ()]


def _program(program: Any) -> list[dict[str, Any]] | None:
    """A program as the schema's steps. GQA's and CRIC's are recognised, and any other is kept as text."""
    if not program:
        return None
    steps = []
    for step in program if isinstance(program, list) else [program]:
        known = step if isinstance(step, dict) else {}
        operation = known.get("operation") or known.get("function")
        earlier = known.get("dependencies")
        steps.append(
            {
                "operation": _text(operation or step),
                "argument": _text(known.get("argument", known.get("text_input")) or ""),
                "dependencies": [at for at in earlier if isinstance(at, int)] if isinstance(earlier, list) else [],
            }
        )
    return steps


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
