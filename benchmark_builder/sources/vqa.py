"""VQA v2, and the 16 categories of its answers."""

import numpy as np
import pandas as pd

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_member, read_whole, text_table

SPLITS = ("train2014", "val2014")
CATEGORIES_FILE = "iq/iq_dataset.json"

_ANNOTATION_OPENING = rb'\{\s*"(?:question_type|question_id|image_id|multiple_choice_answer|answer_type|answers)"'


class _Question(Record):
    question_id: int
    image_id: int
    question: str


class _Annotation(Record):
    question_id: int
    multiple_choice_answer: str


class _Questions(Record):
    questions: list[_Question]


def files(split: str) -> list[str]:
    return [f"vqa/v2_OpenEnded_mscoco_{split}_questions.json", f"vqa/v2_mscoco_{split}_annotations.json"]


def read_questions(sources: Sources, split: str) -> pd.DataFrame:
    questions_file, annotations_file = files(split)
    annotations = pd.concat(
        pd.Series([one.multiple_choice_answer for one in batch], [one.question_id for one in batch], dtype="str")
        for batch in read_member(sources, annotations_file, "annotations", _Annotation, _ANNOTATION_OPENING)
    )
    questions = read_whole(sources, questions_file, _Questions).questions
    ids, annotations = [one.question_id for one in questions], annotations[~annotations.index.duplicated()]
    at = annotations.index.get_indexer(np.array(ids))
    if unanswered := [ids[row] for row in np.flatnonzero(at < 0)]:
        raise CvbError(
            f"{sources.find(annotations_file)} has no answer to {counted(len(unanswered), 'question')} of "
            f"{questions_file}: {a_few(unanswered)}. The two files must be of one version and split."
        )
    rows = text_table(
        question_id=ids, image_id=[one.image_id for one in questions], question=[one.question for one in questions]
    )
    return rows.assign(
        question_id="vqa:" + rows["question_id"],
        image_id="coco:" + rows["image_id"],
        image_path=f"coco/{split}/COCO_{split}_" + rows["image_id"].str.pad(12, fillchar="0") + ".jpg",
        answer=annotations.array.take(at),
        source="vqa",
    )


def read_categories(sources: Sources) -> dict[str, str]:
    """Each answer's category."""
    listed = read_whole(sources, CATEGORIES_FILE, dict[str, list[str]])
    return {answer: category for category, answers in sorted(listed.items()) for answer in answers}
