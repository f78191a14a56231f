"""VQA v2, and the 16 categories of its answers."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.questions.schema import column
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_listed, read_whole, text_table

SPLITS = ("train2014", "val2014")
TYPES = ["question_type", "answer_type"]
CATEGORIES_FILE = "iq/iq_dataset.json"

_ANNOTATION_OPENING = rb'\{\s*"(?:question_type|question_id|image_id|multiple_choice_answer|answer_type|answers)"'


class _Question(Record):
    question_id: int
    image_id: int
    question: str


class _Annotation(Record):
    question_id: int
    multiple_choice_answer: str
    question_type: str = ""
    answer_type: str = ""


class Answer(Record):
    answer: str


class _FullAnnotation(_Annotation, kw_only=True):
    question_type: str
    answers: Annotated[list[Answer], msgspec.Meta(min_length=1)]


class _Questions(Record):
    questions: list[_Question]


def files(split: str) -> list[str]:
    """Return the paths of the split's questions and of its annotations."""
    return [f"vqa/v2_OpenEnded_mscoco_{split}_questions.json", f"vqa/v2_mscoco_{split}_annotations.json"]


def read_questions(sources: Sources, split: str) -> pd.DataFrame:
    """Return one row per question, with its most frequent `answer` and the columns `TYPES`."""
    _, annotations_file = files(split)
    batches = read_listed(sources, annotations_file, _Annotation, _ANNOTATION_OPENING, _by_id, "annotations")
    return _with_questions(sources, split, pd.concat(batches))


def read_with_all_answers(sources: Sources, split: str) -> pd.DataFrame:
    """Return the rows of `read_questions` with the ten `answers`, which take several times as long to decode."""
    _, annotations_file = files(split)
    batches = read_listed(sources, annotations_file, _FullAnnotation, _ANNOTATION_OPENING, _with_answers, "annotations")
    return _with_questions(sources, split, pd.concat(batches))


def _with_answers(batch: Sequence[_FullAnnotation]) -> pd.DataFrame:
    rows = _by_id(batch)
    answers = []
    for annotation in batch:
        answers.append([record.answer for record in annotation.answers])
    return rows.assign(answers=column("answers", answers, rows.index))


def _by_id(batch: Sequence[_Annotation]) -> pd.DataFrame:
    """Return a table of the annotations, indexed by VQA's number for the question."""
    rows = text_table(
        answer=[annotation.multiple_choice_answer for annotation in batch],
        question_type=[annotation.question_type for annotation in batch],
        answer_type=[annotation.answer_type for annotation in batch],
    )
    return rows.set_axis(np.array([annotation.question_id for annotation in batch]))


def _with_questions(sources: Sources, split: str, annotations: pd.DataFrame) -> pd.DataFrame:
    """Return the split's questions, each with the columns of its row in `annotations`."""
    questions_file, annotations_file = files(split)
    questions = read_whole(sources, questions_file, _Questions).questions
    ids = [record.question_id for record in questions]
    annotations = annotations[~annotations.index.duplicated()]
    annotation_positions = annotations.index.get_indexer(np.array(ids))
    unanswered = [ids[row] for row in np.flatnonzero(annotation_positions < 0)]
    if unanswered:
        raise CvbError(
            f"{sources.find(annotations_file)} has no answer to {counted(len(unanswered), 'question')} of "
            f"{questions_file}: {a_few(unanswered)}. The two files must be of one version and split."
        )
    rows = text_table(
        question_id=ids,
        image_id=[record.image_id for record in questions],
        question=[record.question for record in questions],
    )
    return rows.assign(
        question_id="vqa:" + rows["question_id"],
        image_id="coco:" + rows["image_id"],
        image_path=f"coco/{split}/COCO_{split}_" + rows["image_id"].str.pad(12, fillchar="0") + ".jpg",
        source="vqa",
        **{name: values.array.take(annotation_positions) for name, values in annotations.items()},
    )


def read_categories(sources: Sources) -> dict[str, str]:
    """Return each answer's category."""
    answers_by_category = read_whole(sources, CATEGORIES_FILE, dict[str, list[str]])
    categories = {}
    for category, answers in sorted(answers_by_category.items()):
        for answer in answers:
            categories[answer] = category
    return categories
