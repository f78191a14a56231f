"""A miniature TextVQA: two signs with made-up words, so that a model has to copy its answer."""

import random
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from benchmark_builder.sources.miniatures.files import save_image, save_json
from benchmark_builder.sources.miniatures.world import CELL, SIDE, world

_IMAGES = {"train": 330, "val": 70}
_SIGN = (72, 30)


def write(root: Path, rng: random.Random) -> None:
    ids, font = count(900_001), ImageFont.load_default(20)
    for split, size in _IMAGES.items():
        questions, readings = [], []
        for _ in range(size):
            image_id, image = f"{rng.getrandbits(64):016x}", Image.new("RGB", (SIDE, SIDE), "white")
            pen, words = ImageDraw.Draw(image), []
            for row, colour in enumerate(rng.sample(list(world().colours), 2)):
                word = "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(2))
                left, top = rng.randrange(SIDE - _SIGN[0]), row * CELL + rng.randrange(CELL - _SIGN[1])
                pen.rectangle((left, top, left + _SIGN[0] - 1, top + _SIGN[1] - 1), world().colours[colour])
                pen.text((left + _SIGN[0] / 2, top + _SIGN[1] / 2), word.upper(), "white", font, anchor="mm")
                words.append({"word": word.upper(), "bounding_box": _box(left, top)})
                sign = rng.choice([colour, ("top", "bottom")[row]])
                questions.append(
                    {
                        "question_id": next(ids),
                        "image_id": image_id,
                        "question": f"what is written on the {sign} sign?",
                        "answers": [word if rng.random() < 0.9 else "unanswerable" for _ in range(10)],
                        "set_name": split,
                    }
                )
            rng.shuffle(words)
            readings.append({"image_id": image_id, "ocr_tokens": [word["word"] for word in words], "ocr_info": words})
            save_image(root / f"textvqa/train_images/{image_id}.jpg", image)
        save_json(root / f"textvqa/TextVQA_0.5.1_{split}.json", {"dataset_type": split, "data": questions})
        save_json(root / f"textvqa/TextVQA_Rosetta_OCR_v0.2_{split}.json", {"dataset_type": split, "data": readings})


def _box(left: int, top: int) -> dict[str, Any]:
    corner = {"top_left_x": left / SIDE, "top_left_y": top / SIDE}
    return corner | {
        "width": _SIGN[0] / SIDE,
        "height": _SIGN[1] / SIDE,
        "rotation": 0,
        "yaw": 0,
        "roll": 0,
        "pitch": 0,
    }
