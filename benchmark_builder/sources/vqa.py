"""VQA v2, and the 16 categories of its answers."""

import pandas as pd

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole, text_table

SPLITS = ("train2014", "val2014")
CATEGORIES_FILE = "iq/iq_dataset.json"


class _Question(Record):
    question_id: int
    image_id: int
    question: str


class _Annotation(Record):
    question_id: int
    multiple_choice_answer: str


class _Questions(Record):
    questions: list[_Question]


class _Annotations(Record):
    annotations: list[_Annotation]


def files(split: str) -> list[str]:
    return [f"vqa/v2_OpenEnded_mscoco_{split}_questions.json", f"vqa/v2_mscoco_{split}_annotations.json"]


def read_questions(sources: Sources, split: str) -> pd.DataFrame:
    questions_file, annotations_file = files(split)
    annotations = read_whole(sources, annotations_file, _Annotations).annotations
    answers = {annotation.question_id: annotation.multiple_choice_answer for annotation in annotations}
    del annotations
    questions = read_whole(sources, questions_file, _Questions).questions
    if unanswered := [record.question_id for record in questions if record.question_id not in answers]:
        raise CvbError(
            f"{sources.find(annotations_file)} has no answer to {counted(len(unanswered), 'question')} of "
            f"{questions_file}: {a_few(unanswered)}. The two files must be of one version and split."
        )
    rows = text_table(
        question_id=[record.question_id for record in questions],
        image_id=[record.image_id for record in questions],
        question=[record.question for record in questions],
        answer=[answers[record.question_id] for record in questions],
    )
    return rows.assign(
        question_id="vqa:" + rows["question_id"],
        image_id="coco:" + rows["image_id"],
        image_path=f"coco/{split}/COCO_{split}_" + rows["image_id"].str.pad(12, fillchar="0") + ".jpg",
        source="vqa",
    )


def read_categories(sources: Sources) -> dict[str, str]:
    """Each answer's category."""
    listed = read_whole(sources, CATEGORIES_FILE, dict[str, list[str]])
    return {answer: category for category, answers in sorted(listed.items()) for answer in answers}
