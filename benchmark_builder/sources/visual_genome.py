"""Visual Genome's questions. A photo that is also in COCO takes COCO's id."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmark_builder.errors import CvbError, a_few
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_listed, read_whole, text_table

QUESTIONS_FILE = "visual_genome/question_answers.json"
PHOTOS_FILE = "visual_genome/image_data.json"

_OPENING = rb'\{\s*"(?:id|qas)"'


class _Question(Record):
    qa_id: int
    image_id: int
    question: str
    answer: str


class _Questions(Record):
    qas: list[_Question]


class _Photo(Record):
    url: str
    coco_id: int | None  # -1 in some copies
    image_id: int | None = None
    id: int | None = None  # its name in version 1


def read_questions(sources: Sources) -> Iterator[pd.DataFrame]:
    """In batches. The answers are as written: "A chair."."""
    photos = _photos(sources)
    for batch in read_listed(sources, QUESTIONS_FILE, _Questions, _OPENING):
        records = [record for group in batch for record in group.qas]
        at = photos.index.get_indexer(np.array([record.image_id for record in records]))
        if (at < 0).any():
            strangers = sorted({record.image_id for record in records} - set(photos.index))
            raise CvbError(f"{sources.find(PHOTOS_FILE)} lacks photos that {QUESTIONS_FILE} has: {a_few(strangers)}.")
        rows = text_table(
            question_id=[record.qa_id for record in records],
            question=[record.question for record in records],
            answer=[record.answer for record in records],
        )
        rows = rows.assign(question_id="vg:" + rows["question_id"], source="visual_genome")
        yield rows.join(photos.take(at).reset_index(drop=True))


def _photos(sources: Sources) -> pd.DataFrame:
    photos = {photo.image_id or photo.id: photo for photo in read_whole(sources, PHOTOS_FILE, list[_Photo])}
    return text_table(
        image_id=[f"coco:{one.coco_id}" if (one.coco_id or 0) > 0 else f"vg:{key}" for key, one in photos.items()],
        image_path=[
            f"visual_genome/{'VG_100K_2' if '/VG_100K_2/' in one.url else 'VG_100K'}/{key}.jpg"
            for key, one in photos.items()
        ],
    ).set_axis(list(photos))
