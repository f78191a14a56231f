"""A miniature Visual7W."""

import random
from pathlib import Path

from benchmark_builder.sources.miniatures.files import draw, save_image, save_json
from benchmark_builder.sources.miniatures.world import Picture, single_object_picture

_IMAGES = range(600_001, 600_401)


def write(root: Path, rng: random.Random) -> None:
    images = []
    for number in _IMAGES:
        save_image(root / f"visual7w/images/v7w_{number}.jpg", draw(picture := single_object_picture(number)))
        pairs = [
            {
                "qa_id": number * 10 + at,
                "image_id": number,
                "question": question,
                "answer": answer,
                "type": question.split()[0].lower(),
                "multiple_choices": [],
            }
            for at, (question, answer) in enumerate(rng.sample(_pairs(picture), 3))
        ]
        images.append({"image_id": number, "filename": f"v7w_{number}.jpg", "split": "train", "qa_pairs": pairs})
    save_json(root / "visual7w/dataset_v7w_telling.json", {"images": images})


def _pairs(picture: Picture) -> list[tuple[str, str]]:
    [thing] = picture.things
    it = f"the {thing.size} {thing.color} thing"
    return [
        (f"What is {it}?", f"A {thing.name}."),
        (f"Where is {it}?", f"In the {picture.scene.place}."),
        (f"How was {it} made?", f"From {thing.material}."),
        (f"When is {it} used?", f"During {thing.sort.use}."),
        (f"Who is next to {it}?", "No one."),
        (f"Why is {it} there?", f"For {thing.sort.use}."),
    ]
