"""TextVQA: questions about the text in an image, with Rosetta's OCR tokens."""

from statistics import mode
from typing import Annotated

import msgspec
import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole, text_table


class _Question(Record):
    question_id: int
    image_id: str
    question: str
    answers: Annotated[list[str], msgspec.Meta(min_length=1)]


class Box(Record):
    top_left_x: float
    top_left_y: float
    width: float
    height: float


class Word(Record):
    bounding_box: Box


class _Ocr(Record):
    image_id: str
    ocr_tokens: list[str]
    ocr_info: list[Word]

    def __post_init__(self) -> None:
        if self.ocr_info and len(self.ocr_info) != len(self.ocr_tokens):
            raise ValueError("`ocr_info` and `ocr_tokens` differ in length")


class _Questions(Record):
    data: list[_Question]


class _OcrFile(Record):
    data: list[_Ocr]


def files(split: str) -> list[str]:
    """Return the paths of the split's questions and of its OCR tokens."""
    return [f"textvqa/TextVQA_0.5.1_{split}.json", f"textvqa/TextVQA_Rosetta_OCR_v0.2_{split}.json"]


def image_path(image_id: str) -> str:
    return f"textvqa/train_images/{image_id.partition(':')[2]}.jpg"


def read_questions(sources: Sources, split: str) -> pd.DataFrame:
    """Return one row per question. `answer` is the most frequent of `answers`; a box is left, top, right, bottom."""
    questions_file, ocr_file = files(split)
    records = read_whole(sources, questions_file, _Questions).data
    ocr_by_image = {ocr.image_id: ocr for ocr in read_whole(sources, ocr_file, _OcrFile).data}
    if records and ocr_by_image.keys().isdisjoint(record.image_id for record in records):
        images = a_few(sorted({record.image_id for record in records}))
        raise CvbError(f"{sources.find(ocr_file)} has none of the images of {questions_file} ({images}).")
    readings = [ocr_by_image.get(record.image_id) or _Ocr(record.image_id, [], []) for record in records]
    texts = {
        "question_id": [f"textvqa:{record.question_id}" for record in records],
        "image_id": [f"textvqa:{record.image_id}" for record in records],
        "question": [record.question for record in records],
        "answer": [mode(sorted(record.answers)) for record in records],
    }
    return text_table(**texts).assign(
        answers=pd.Series([record.answers for record in records], dtype=object),
        ocr_tokens=pd.Series([ocr.ocr_tokens for ocr in readings], dtype=object),
        ocr_boxes=pd.Series([_word_boxes(ocr) for ocr in readings], dtype=object),
    )


def _word_boxes(ocr: _Ocr) -> list[tuple[float, float, float, float]]:
    return [corners(word.bounding_box) for word in ocr.ocr_info]


def corners(box: Box) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of the box."""
    return box.top_left_x, box.top_left_y, box.top_left_x + box.width, box.top_left_y + box.height
