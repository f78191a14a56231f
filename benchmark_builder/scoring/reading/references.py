"""Finds the questions that a prediction's id can mean, and the manifest that holds them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from benchmark_builder.core.errors import CvbError, counted, unknown
from benchmark_builder.core.folders import MANIFESTS
from benchmark_builder.manifest.reading import Manifest, list_manifests
from benchmark_builder.questions.schema import EPISODE_TABLES, SPLITS
from benchmark_builder.scoring.reading.predictions import Predictions
from benchmark_builder.scoring.rules.answer_key import AnswerKey
from benchmark_builder.tables.coded import Coded
from benchmark_builder.tables.table import plain_name

Meanings = Coded[list[int] | None]  # for each prediction, the rows that it can mean


@dataclass(frozen=True)
class References:
    """The `ids` and `tasks` of one split's rows. `rows_of` maps each accepted spelling of an id to its rows."""

    manifest: Manifest
    split: str
    ids: list[str]
    tasks: list[str]
    rows_of: dict[str, list[int]]
    _keys: dict[str | None, AnswerKey] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest, split: str) -> "References":
        """They are read once for each `Manifest` object, which matters to a report on many runs."""
        if split not in manifest._references:
            manifest._references[split] = cls._read(manifest, split)
        return manifest._references[split]

    @classmethod
    def _read(cls, manifest: Manifest, split: str) -> "References":
        ids, tasks = (column.to_pylist() for column in manifest._arrow(split, ["question_id", "task"]).columns)
        rows_of = _rows_by_id(ids, manifest)
        for question, rows in list(rows_of.items()):
            if len(rows) > 1:  # as exported for tools that pass on nothing but an id
                rows_of |= {f"{tasks[row]}/{question}": [row] for row in rows}
        return cls(manifest, split, ids, tasks, rows_of)

    @property
    def kind(self) -> str:
        """What a prediction is: an "answer" or a "question"."""
        return "answer" if self.manifest.kind == "answering" else "question"

    @cached_property
    def truths(self) -> list[list[str]]:
        """Each row's reference answers or questions. A blank among several questions is none."""
        if self.kind == "answer":
            return self._column("answers")
        if "questions" not in self.manifest.columns(self.split):
            return [[question] for question in self._column("question")]
        return [[one for one in questions if one.strip()] or questions for questions in self._column("questions")]

    def key(self, variant: str | None) -> AnswerKey:
        if variant not in self._keys:
            self._keys[variant] = AnswerKey(self.truths, variant)
        return self._keys[variant]

    @cached_property
    def most_words(self) -> NDArray[np.intp]:
        """The number of words in each row's longest reference."""
        return np.array([max(len(text.split()) for text in set(texts)) for texts in self.truths])

    @cached_property
    def queries(self) -> pd.DataFrame | None:
        """The `episode` and `row` of every query, sorted; or None if the split has no episodes."""
        if not self.manifest._has(name := EPISODE_TABLES.get(self.split, "")):
            return None
        key = ["task", "question_id"]
        members = self.manifest._arrow(name, ["episode", *key], [("role", "==", "query")])
        rows = self.manifest._arrow(self.split, key).cast(members.select(key).schema)  # pandas writes another text type
        rows = rows.append_column("row", pa.array(np.arange(len(self.ids))))
        joined = members.join(rows, key, join_type="inner").select(["episode", "row"])
        return joined.sort_by([("episode", "ascending"), ("row", "ascending")]).to_pandas()

    def rows_in(self, tasks: str | Sequence[str] | None) -> NDArray[np.intp]:
        """The rows of these tasks, or all for None."""
        if tasks is None:
            return np.arange(len(self.ids))
        if not len(rows := np.flatnonzero(np.isin(self.tasks, chosen := self.manifest.order(tasks)))):
            raise CvbError(f"The {self.split} split of {self.manifest.name} has no questions of {', '.join(chosen)}.")
        return rows

    @cached_property
    def images(self) -> NDArray[np.intp]:
        """A number for the image of each row, by its id or else its path. A row with neither gets one of its own."""
        table = self.manifest.table(self.split, columns=["image_id", "image_path"])
        numbers, named = table["image_id"].fillna(table["image_path"]).factorize(sort=True)
        return np.where(numbers >= 0, numbers, len(named) + np.cumsum(numbers < 0) - 1)

    def meanings(self, file: Predictions) -> Meanings:
        """By question id; or by image, where the file's ids are those of images."""
        by_id = file.ids.map(self.rows_of.get)
        if "question_id" not in file.table:
            is_coco = "caption" in file.table  # whose evaluation calls any key an image_id
            return file.ids.map(self._rows_of_image.get) if self._rows_of_image or not is_coco else by_id
        if "prompt" not in file.table or self._rows_of_image.keys().isdisjoint(file.ids.values):
            return by_id
        by_prompt = self._by_image_and_prompt(file)
        return by_prompt if _known(by_prompt) >= max(1, _known(by_id)) else by_id

    def _by_image_and_prompt(self, file: Predictions) -> Meanings:
        """LLaVA's TextVQA answers have the image's id, and the question as the prompt's first line.

        Where an image has the same question twice, the predictions take them in turn.
        """
        questions, seen, meanings = self._column("question"), Counter[tuple[str, str]](), list[list[int] | None]()
        for image, prompt in zip(file.ids, map(str, file.table.cells["prompt"]), strict=True):
            asked = plain_name(prompt.replace("<image>", "").strip().partition("\n")[0])
            rows = [row for row in self._rows_of_image.get(image, ()) if plain_name(questions[row]) == asked]
            meanings.append([rows[seen[image, asked] % len(rows)]] if rows and asked else None)
            seen[image, asked] += 1
        return Coded(np.arange(len(meanings)), meanings)

    @cached_property
    def _rows_of_image(self) -> dict[str, list[int]]:
        return _rows_by_id(self._column("image_id"), self.manifest)

    def _column(self, name: str) -> list[Any]:
        return self.manifest._arrow(self.split, [name])[name].to_pylist()


def find_references(
    files: Sequence[Predictions],
    manifest: Manifest | None,
    split: str | None,
    likely: Sequence[Manifest] = (),
    ignore_unknown: bool = False,
) -> References:
    """The `split` of the predictions' manifest. Without one it is test, and predictions of another split are refused.

    Without a `manifest`, exactly one must hold all the ids, or with `ignore_unknown` any of them: among `likely`, or
    else under `manifests/`.
    """
    if split is not None and split not in SPLITS:
        raise unknown("split", split, SPLITS)
    total = sum(len(file.table) for file in files)
    needed = 1 if ignore_unknown else total
    if manifest is not None:
        references = References.of(manifest, split or "test")
        if split is None and _held(files, references) < needed:
            _refuse_other_split(files, [manifest])
        return references

    for candidates in (likely, list_manifests()):
        splits = [References.of(candidate, split or "test") for candidate in candidates]
        counts = [_held(files, references) for references in splits]
        if whole := [references for references, held in zip(splits, counts, strict=True) if held >= needed]:
            break
    if len(whole) == 1:
        return whole[0]
    if whole:
        paths = ", ".join(str(references.manifest.path) for references in whole)
        raise CvbError(f"Several manifests hold these ids: {paths}. Choose one with --manifest.")
    if split is None:
        _refuse_other_split(files, [*likely, *candidates])
    tried = "; ".join(f"{one.path} has {held:,}" for one, held in zip(candidates, counts, strict=True))
    remedy = "Name one with --manifest, or make one with `cvb build` or `cvb import`."
    if any(counts):
        remedy += " To score those that a manifest has, pass --ignore-unknown."
    raise CvbError(
        f"No manifest under {MANIFESTS}/ holds all {counted(total, 'id')} ({tried or 'there are none'}). {remedy}"
    )


def _refuse_other_split(files: Sequence[Predictions], manifests: Sequence[Manifest]) -> None:
    """Refuse predictions that are all of a manifest's val or train split, or of which only such a split has any."""
    total = sum(len(file.table) for file in files)
    for manifest in manifests:
        held = {split: _held(files, References.of(manifest, split)) for split in reversed(SPLITS)}
        best = max(held, key=held.__getitem__)
        if best != "test" and (held[best] == total or not held["test"]):
            raise CvbError(
                f"The {best} split of {manifest.name} has {held[best]:,} of these {counted(total, 'id')}, and the test "
                f"split has {held['test']:,}. To score them there, pass --split {best}."
            )


def _held(files: Sequence[Predictions], references: References) -> int:
    """How many of the predictions have an id of this split."""
    return sum(_known(references.meanings(file)) for file in files)


def _known(meanings: Meanings) -> int:
    return int(meanings.map(bool).integers().sum())


def _rows_by_id(ids: list[str], manifest: Manifest) -> dict[str, list[int]]:
    """The rows under each spelling of a question's or an image's id. Other tools write it without our prefix."""
    rows_of: dict[str, list[int]] = {}
    is_prefixed = manifest.origin in ("rebuilt", "sample")
    for row, one in enumerate(ids):
        if one is not None:
            rows_of.setdefault(one, []).append(row)
            if is_prefixed:
                rows_of.setdefault(one.partition(":")[2], []).append(row)
    return {one[:-2]: rows for one, rows in rows_of.items() if one.endswith(".0")} | rows_of
