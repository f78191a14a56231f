"""A miniature TextVQA: two signs with made-up words, so that a model has to copy its answer."""

import random
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from benchmark_builder.sources.miniatures.files import save_image, save_json
from benchmark_builder.sources.miniatures.world import CELL, SIDE, world

_IMAGES = {"train": 330, "val": 70}
_SIGN_WIDTH = 72
_SIGN_HEIGHT = 30


def write(root: Path, rng: random.Random) -> None:
    """Write TextVQA's images, questions and OCR tokens under `root`."""
    question_ids = count(900_001)
    font = ImageFont.load_default(20)
    for split, image_count in _IMAGES.items():
        questions = []
        readings = []
        for _ in range(image_count):
            image_id = f"{rng.getrandbits(64):016x}"
            image = Image.new("RGB", (SIDE, SIDE), "white")
            pen = ImageDraw.Draw(image)
            ocr_info: list[dict[str, Any]] = []
            for row, colour in enumerate(rng.sample(list(world().colours), 2)):
                word = _made_up_word(rng)
                left = rng.randrange(SIDE - _SIGN_WIDTH)
                top = row * CELL + rng.randrange(CELL - _SIGN_HEIGHT)
                pen.rectangle((left, top, left + _SIGN_WIDTH - 1, top + _SIGN_HEIGHT - 1), world().colours[colour])
                pen.text((left + _SIGN_WIDTH / 2, top + _SIGN_HEIGHT / 2), word.upper(), "white", font, anchor="mm")
                ocr_info.append({"word": word.upper(), "bounding_box": _box(left, top)})
                position = "top" if row == 0 else "bottom"
                description = rng.choice([colour, position])
                questions.append(
                    {
                        "question_id": next(question_ids),
                        "image_id": image_id,
                        "question": f"what is written on the {description} sign?",
                        "answers": [word if rng.random() < 0.9 else "unanswerable" for _ in range(10)],
                        "set_name": split,
                    }
                )
            rng.shuffle(ocr_info)
            ocr_tokens = [entry["word"] for entry in ocr_info]
            readings.append({"image_id": image_id, "ocr_tokens": ocr_tokens, "ocr_info": ocr_info})
            save_image(root / f"textvqa/train_images/{image_id}.jpg", image)
        save_json(root / f"textvqa/TextVQA_0.5.1_{split}.json", {"dataset_type": split, "data": questions})
        save_json(root / f"textvqa/TextVQA_Rosetta_OCR_v0.2_{split}.json", {"dataset_type": split, "data": readings})


def _made_up_word(rng: random.Random) -> str:
    """Return a word of two syllables, each a consonant and a vowel."""
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(2))


def _box(left: int, top: int) -> dict[str, Any]:
    """Return a sign's box in Rosetta's form, in fractions of the image's side."""
    return {
        "top_left_x": left / SIDE,
        "top_left_y": top / SIDE,
        "width": _SIGN_WIDTH / SIDE,
        "height": _SIGN_HEIGHT / SIDE,
        "rotation": 0,
        "yaw": 0,
        "roll": 0,
        "pitch": 0,
    }
