"""Reads the authors' release of CLOVE. Written from descriptions, and not tested on the real files."""

from collections.abc import Mapping
from statistics import mode
from typing import Any, Literal

import msgspec
import pandas as pd

from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove.recipe import FunctionRecipe, SceneRecipe
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.schema import SPLITS, column
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import gqa, textvqa
from benchmark_builder.sources.records import Record, read_whole

_RELEASED = {"train": "train", "val": "test"}  # the release's splits, and ours
SEPARATOR = " [SEP]"


class _Fact(Record):
    triplet: list[str] | None = None


class _Box(Record):
    """Rosetta's OCR files spell the corner in two ways."""

    width: float
    height: float
    top_left_x: float | None = None
    top_left_y: float | None = None
    left: float | None = msgspec.field(name="topLeftX", default=None)
    top: float | None = msgspec.field(name="topLeftY", default=None)

    def __post_init__(self) -> None:
        self.corners()

    def corners(self) -> tuple[float, ...]:
        """Return the box's left, top, right and bottom, from either spelling of the corner."""
        if self.top_left_x is None:
            left = self.left
            top = self.top
        else:
            left = self.top_left_x
            top = self.top_left_y
        if left is None or top is None:
            raise ValueError("a box has neither `top_left_x` and `top_left_y`, nor `topLeftX` and `topLeftY`")
        return textvqa.corners(textvqa.Box(left, top, self.width, self.height))


class _Word(Record):
    bounding_box: _Box
    word: str = ""


class _Question(Record):
    """Only the ids, the question and an answer are required."""

    question_id: str | int
    image_id: str | int
    question: str
    image_source: Literal["vg", "gqa", "textvqa"] | None = None
    answer: str | int | list[str] | None = None
    answers: list[str] | None = None
    gt_scene_graph_seq: list[str] | None = None
    gt_scene_graph_mask: list[int | bool] | None = None
    pred_scene_graph_seq: list[str] | None = None
    program: Any = None
    supporting_fact: list[_Fact] | None = None
    ocr: Any = None
    ocr_tokens: list[str] | None = None
    ocr_info: list[_Word] | None = None

    def __post_init__(self) -> None:
        if not self.references():
            raise ValueError("there is neither `answer` nor `answers`")

    def references(self) -> list[str]:
        """Return `answers`, or else `answer` as a list."""
        if self.answers:
            return self.answers
        if self.answer is None:
            return []
        if isinstance(self.answer, list):
            return self.answer
        return [str(self.answer)]

    def best_answer(self) -> str:
        return self.answer if isinstance(self.answer, str) else mode(sorted(self.references()))

    def tokens(self) -> list[str] | None:
        """Return the OCR tokens from the first field that has any. Without any, return `ocr_tokens`: None or []."""
        if self.ocr_tokens:
            return self.ocr_tokens
        if self.ocr and isinstance(self.ocr, list) and all(isinstance(token, str) for token in self.ocr):
            return self.ocr
        if self.ocr_info:
            return [token.word for token in self.ocr_info]
        return self.ocr_tokens

    def facts(self) -> list[list[str]] | None:
        """Return the triplets of the supporting facts, or None if there are none."""
        triplets = [fact.triplet for fact in self.supporting_fact or () if fact.triplet]
        return triplets or None

    def boxes(self) -> list[tuple[float, ...]] | None:
        """Return the corners of each OCR token's box, or None if there are none."""
        if not self.ocr_info:
            return None
        return [token.bounding_box.corners() for token in self.ocr_info]


def stage(benchmark: str, task: str, letter: str) -> str:
    """Return the authors' name for a task, as in their file names: "a#ShopAndDining" or "object"."""
    return f"{letter}#{task}" if benchmark == "clove-scene" else task


def file_name(benchmark: str, task: str, letter: str, split: str) -> str:
    """Return the path of a task's file within the release. `split` is the name in the file's name."""
    start = "scene/scene" if benchmark == "clove-scene" else "function/functional"
    return f"{start}_{stage(benchmark, task, letter)}_{split}.json"


def files(benchmark: str, splits: Mapping[str, str] = _RELEASED) -> dict[str, tuple[str, str]]:
    """Return the task and our split for each file of the release, by the file's path.

    `splits` maps the splits in the files' names to our splits.
    """
    paths: dict[str, tuple[str, str]] = {}
    for task, letter in _recipe(benchmark).letters.items():
        for their_split, our_split in splits.items():
            paths[f"clove/{file_name(benchmark, task, letter, their_split)}"] = (task, our_split)
    return paths


def read(benchmark: str, sources: Sources) -> Content:
    """Return the release as a manifest's content.

    The release's `val` files are the test split. Where there are `test` files, as cvb exports them, those are instead.
    """
    recipe = _recipe(benchmark)
    paths = files(benchmark)
    test_paths = files(benchmark, {"test": "test"})
    if sources.only is not None and any(sources.find(path) for path in test_paths):
        paths = files(benchmark, {split: split for split in SPLITS})
        sources.require(paths)
    parts = [_rows(read_whole(sources, path, list[_Question]), task, split) for path, (task, split) in paths.items()]
    rows = pd.concat(parts, ignore_index=True)
    if isinstance(recipe, SceneRecipe):
        rows["answer_scope"] = rows["answer"].isin(recipe.answers.common).map({True: "common", False: "unique"})
    return Content("answering", rows, recipe.letters, Funnel({"CLOVE": len(rows)}))


def _recipe(benchmark: str) -> Any:
    return recipes.resolve(benchmark, SceneRecipe if benchmark == "clove-scene" else FunctionRecipe, None, {}, False)


def _rows(records: list[_Question], task: str, split: str) -> pd.DataFrame:
    sources = [_source(record, task) for record in records]
    columns = {
        "question_id": [str(record.question_id) for record in records],
        "image_id": [str(record.image_id) for record in records],
        "image_path": [_image_path(record, source) for record, source in zip(records, sources, strict=True)],
        "source": sources,
        "question": [record.question for record in records],
        "answer": [record.best_answer() for record in records],
        "answers": [record.references() for record in records],
        "scene_graph": [_phrases(record.gt_scene_graph_seq) for record in records],
        "scene_graph_mask": [list(map(int, record.gt_scene_graph_mask or ())) for record in records],
        "predicted_scene_graph": [_phrases(record.pred_scene_graph_seq) for record in records],
        "program": [_program(record.program) for record in records],
        "facts": [record.facts() for record in records],
        "ocr_tokens": [record.tokens() for record in records],
        "ocr_boxes": [record.boxes() for record in records],
    }
    index = pd.RangeIndex(len(records))
    rows = pd.DataFrame({name: column(name, values, index) for name, values in columns.items()})
    return rows.assign(task=task, split=split)


def _source(record: _Question, task: str) -> str:
    """Return the data set that the question comes from, judged by its image's source and its task."""
    if record.image_source == "textvqa" or (record.image_source is None and task == "scenetext"):
        return "textvqa"
    return "cric" if task == "knowledge" else "gqa"


def _image_path(record: _Question, source: str) -> str:
    image_id = f":{record.image_id}"
    return textvqa.image_path(image_id) if source == "textvqa" else gqa.image_path(image_id)


def _phrases(sequence: list[str] | None) -> list[str]:
    return [phrase.strip().removesuffix(SEPARATOR.strip()).strip() for phrase in sequence or ()]


def _program(program: Any) -> list[dict[str, Any]] | None:
    """Return a program as the schema's steps. GQA's and CRIC's are recognised, and any other is kept as text."""
    if not program:
        return None
    steps = program if isinstance(program, list) else [program]
    return [_step(step) for step in steps]


def _step(step: Any) -> dict[str, Any]:
    fields = step if isinstance(step, dict) else {}
    operation = fields.get("operation") or fields.get("function") or step
    argument = fields.get("argument", fields.get("text_input")) or ""
    dependencies = fields.get("dependencies")
    if not isinstance(dependencies, list):
        dependencies = []
    return {
        "operation": _text(operation),
        "argument": _text(argument),
        "dependencies": [index for index in dependencies if isinstance(index, int)],
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
