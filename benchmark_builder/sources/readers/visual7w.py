"""Visual7W's telling questions. Written from descriptions, and not tested on the official file."""

import pandas as pd

from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole, text_table

QUESTIONS_FILE = "visual7w/dataset_v7w_telling.json"


class _Question(Record):
    qa_id: int
    question: str
    answer: str
    type: str


class _Image(Record):
    image_id: int
    qa_pairs: list[_Question]


class _Dataset(Record):
    images: list[_Image]


def read_questions(sources: Sources) -> pd.DataFrame:
    """Return one row per question, from all of Visual7W's splits, with the question word as `task`."""
    images = read_whole(sources, QUESTIONS_FILE, _Dataset).images
    pairs = [(image.image_id, record) for image in images for record in image.qa_pairs]
    return text_table(
        question_id=[f"v7w:{record.qa_id}" for _, record in pairs],
        image_id=[f"vg:{image_number}" for image_number, _ in pairs],
        image_path=[f"visual7w/images/v7w_{image_number}.jpg" for image_number, _ in pairs],
        question=[record.question for _, record in pairs],
        answer=[record.answer for _, record in pairs],
        task=[record.type.lower() for _, record in pairs],
    ).assign(source="visual7w")
