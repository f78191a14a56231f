"""Visual Genome's questions. An image that is also in COCO takes COCO's id."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_listed, read_whole, text_table

QUESTIONS_FILE = "visual_genome/question_answers.json"
IMAGES_FILE = "visual_genome/image_data.json"

_OPENING = rb'\{\s*"(?:id|qas)"'


class _Question(Record):
    qa_id: int
    image_id: int
    question: str
    answer: str


class _Questions(Record):
    qas: list[_Question]


class _Image(Record):
    url: str
    coco_id: int | None  # -1 in some copies
    image_id: int | None = None
    id: int | None = None  # its name in version 1


def read_questions(sources: Sources) -> Iterator[pd.DataFrame]:
    """Yield batches of one row per question. The answers are not normalised: "A chair." stays as it is."""
    images = _images(sources)
    for rows in read_listed(sources, QUESTIONS_FILE, _Questions, _OPENING, _question_rows):
        image_positions = images.index.get_indexer(rows.index)
        if (image_positions < 0).any():
            unknown_ids = sorted(set(rows.index[image_positions < 0]))
            raise CvbError(f"{sources.find(IMAGES_FILE)} lacks images that {QUESTIONS_FILE} has: {a_few(unknown_ids)}.")
        yield rows.reset_index(drop=True).join(images.take(image_positions).reset_index(drop=True))


def _question_rows(batch: list[_Questions]) -> pd.DataFrame:
    """Return one row per question, indexed by Visual Genome's number for the question's image."""
    records = [record for group in batch for record in group.qas]
    rows = text_table(
        question_id=[record.qa_id for record in records],
        question=[record.question for record in records],
        answer=[record.answer for record in records],
    )
    rows = rows.assign(question_id="vg:" + rows["question_id"], source="visual_genome")
    return rows.set_axis(np.array([record.image_id for record in records]))


def _images(sources: Sources) -> pd.DataFrame:
    """Return a table of `image_id` and `image_path`, indexed by Visual Genome's number for the image."""
    images = {image.image_id or image.id: image for image in read_whole(sources, IMAGES_FILE, list[_Image])}
    image_ids = []
    image_paths = []
    for number, image in images.items():
        if image.coco_id is not None and image.coco_id > 0:
            image_ids.append(f"coco:{image.coco_id}")
        else:
            image_ids.append(f"vg:{number}")
        folder = "VG_100K_2" if "/VG_100K_2/" in image.url else "VG_100K"
        image_paths.append(f"visual_genome/{folder}/{number}.jpg")
    return text_table(image_id=image_ids, image_path=image_paths).set_axis(list(images))
