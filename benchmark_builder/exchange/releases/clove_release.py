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
        left, top = (self.left, self.top) if self.top_left_x is None else (self.top_left_x, self.top_left_y)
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
        given = self.answer
        return self.answers or ([] if given is None else given if isinstance(given, list) else [str(given)])

    def best_answer(self) -> str:
        return self.answer if isinstance(self.answer, str) else mode(sorted(self.references()))

    def tokens(self) -> list[str] | None:
        listed = self.ocr if isinstance(self.ocr, list) and all(isinstance(one, str) for one in self.ocr) else None
        return self.ocr_tokens or listed or [one.word for one in self.ocr_info or ()] or self.ocr_tokens


def stage(benchmark: str, task: str, letter: str) -> str:
    """The authors' name for a task, as in their file names: "a#ShopAndDining" or "object"."""
    return f"{letter}#{task}" if benchmark == "clove-scene" else task


def file_name(benchmark: str, task: str, letter: str, split: str) -> str:
    start = "scene/scene" if benchmark == "clove-scene" else "function/functional"
    return f"{start}_{stage(benchmark, task, letter)}_{split}.json"


def files(benchmark: str, splits: Mapping[str, str] = _RELEASED) -> dict[str, tuple[str, str]]:
    """The path of each file of the release, with its task and our split. `splits` has ours under the files' names."""
    return {
        f"clove/{file_name(benchmark, task, letter, theirs)}": (task, ours)
        for task, letter in _recipe(benchmark).letters.items()
        for theirs, ours in splits.items()
    }


def read(benchmark: str, sources: Sources) -> Content:
    """The release's `val` files are the test split. Where there are `test` files, as cvb exports them, those are."""
    recipe = _recipe(benchmark)
    paths = files(benchmark)
    if sources.only is not None and any(map(sources.find, files(benchmark, {"test": "test"}))):
        paths = files(benchmark, {split: split for split in SPLITS})
        sources.require(paths)
    parts = [_rows(read_whole(sources, path, list[_Question]), *cell) for path, cell in paths.items()]
    rows = pd.concat(parts, ignore_index=True)
    if isinstance(recipe, SceneRecipe):
        rows["answer_scope"] = rows["answer"].isin(recipe.answers.common).map({True: "common", False: "unique"})
    return Content("answering", rows, recipe.letters, Funnel({"CLOVE": len(rows)}))


def _recipe(benchmark: str) -> Any:
    return recipes.resolve(benchmark, SceneRecipe if benchmark == "clove-scene" else FunctionRecipe, None, {}, False)


def _rows(records: list[_Question], task: str, split: str) -> pd.DataFrame:
    usual = {"knowledge": "cric", "scenetext": "textvqa"}.get(task, "gqa")
    of_vg = "cric" if usual == "cric" else "gqa"
    sources = [{None: usual, "textvqa": "textvqa"}.get(one.image_source, of_vg) for one in records]
    columns = {
        "question_id": [str(one.question_id) for one in records],
        "image_id": [str(one.image_id) for one in records],
        "image_path": [
            (textvqa if source == "textvqa" else gqa).image_path(f":{one.image_id}")
            for one, source in zip(records, sources, strict=True)
        ],
        "source": sources,
        "question": [one.question for one in records],
        "answer": [one.best_answer() for one in records],
        "answers": [one.references() for one in records],
        "scene_graph": [_phrases(one.gt_scene_graph_seq) for one in records],
        "scene_graph_mask": [list(map(int, one.gt_scene_graph_mask or ())) for one in records],
        "predicted_scene_graph": [_phrases(one.pred_scene_graph_seq) for one in records],
        "program": [_program(one.program) for one in records],
        "facts": [[fact.triplet for fact in one.supporting_fact or () if fact.triplet] or None for one in records],
        "ocr_tokens": [one.tokens() for one in records],
        "ocr_boxes": [[word.bounding_box.corners() for word in one.ocr_info or ()] or None for one in records],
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
