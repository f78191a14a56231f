"""The authors' partition of VQACL, `Partition_Q`. Any of its thirty files will do."""

from collections.abc import Mapping
from statistics import mode
from typing import Annotated, Any

import msgspec
import pandas as pd

from benchmark_builder.builds import recipes
from benchmark_builder.builds.vqacl import pipeline
from benchmark_builder.builds.vqacl.recipe import VqaclRecipe
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.schema import SPLITS, column
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import vqacl
from benchmark_builder.sources.readers.vqa import TYPES, Answer
from benchmark_builder.sources.records import Record, read_whole

_UNKNOWN = "<unk>"


class _Question(Record):
    question_id: int | str
    img_id: Annotated[str, msgspec.Meta(pattern=r"^COCO_[a-z]+\d{4}_\d{12}$")]
    sent: str
    question_type: str | None = None
    answer_type: str | None = None
    label: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]] | None = None
    answers: list[Answer] | None = None


def files(benchmark: str) -> dict[str, tuple[str, str]]:
    """The path of each file of the partition, with its task and split."""
    tasks = _recipe({}).letters
    return {f"vqacl/karpathy_{split}_q_{task}.json": (task, split) for task in tasks for split in SPLITS}


def read(partition: Sources, sources: Sources, settings: Mapping[str, Any]) -> Content:
    """Read the files that `partition` has. `settings` change the recipe.

    The category map is taken from beside the partition, else from `sources`.
    """
    if unexpected := [key for key in settings if key.partition(".")[0] not in ("groups", "images", "scoring")]:
        raise CvbError(f"The partition settles {unexpected[0]}. An import takes only groups.*, images.* and scoring.*.")
    recipe, every = _recipe(settings), files("vqacl")
    present = {path: cell for path, cell in every.items() if partition.find(path)}
    if not present:
        raise CvbError(f"{partition.only} has none of VQACL's files, such as karpathy_test_q_action.json.")
    parts = [_rows(read_whole(partition, path, list[_Question]), *cell) for path, cell in present.items()]
    rows = pd.concat(parts, ignore_index=True)
    funnel = Funnel({"VQACL": len(rows)})
    rows = funnel.keep(rows, rows["answer"].notna(), "read", "question has no answer")

    home = partition if partition.find(vqacl.MAP_FILE) else sources
    rows = pipeline.assign_groups(rows, vqacl.read_categories(home), recipe, funnel)
    partition.checksums[vqacl.MAP_FILE] = home.checksums[vqacl.MAP_FILE]
    if rows.empty:
        raise CvbError(f"No question of {partition.only} has an answer and an image in a group.")
    rows = rows.assign(image_path=rows["image_path"].map(sources.locate))

    absent = [f"{task} {split}" for path, (task, split) in every.items() if path not in present]
    warnings = [f"Only {len(present)} of the partition's {len(every)} files are there. It lacks {a_few(absent)}."]
    tasks = {task: letter for task, letter in recipe.letters.items() if (rows["task"] == task).any()}
    return pipeline.content(rows, tasks, recipe, funnel, warnings if absent else [])


def _recipe(settings: Mapping[str, Any]) -> VqaclRecipe:
    return recipes.resolve("vqacl", VqaclRecipe, None, settings, False)


def _rows(records: list[_Question], task: str, split: str) -> pd.DataFrame:
    answers = [[one.answer for one in record.answers or ()] or _from_label(record.label or {}) for record in records]
    columns = {
        "question_id": [str(record.question_id) for record in records],
        "image_id": [record.img_id for record in records],
        "image_path": [vqacl.image_path(record.img_id) for record in records],
        "question": [record.sent for record in records],
        "answer": [mode(sorted(one for one in given if one != _UNKNOWN) or [None]) for given in answers],
        "answers": answers,
    }
    index = pd.RangeIndex(len(records))
    rows = pd.DataFrame({name: column(name, values, index) for name, values in columns.items()})
    rows = rows.assign(**{name: pd.array([getattr(one, name) for one in records], "str") for name in TYPES})
    return rows.assign(task=task, split=split, source="vqa")


def _from_label(label: Mapping[str, float]) -> list[str]:
    """Ten answers that have these soft scores: 0.3, 0.6, 0.9 and 1 stand for one, two, three and four or more."""
    answers = [
        answer for answer in sorted(label) for _ in range(4 if label[answer] == 1 else round(label[answer] / 0.3))
    ]
    sure = min((answer for answer in label if label[answer] == 1), default=_UNKNOWN)
    return answers + [sure] * (10 - len(answers)) if answers else []
