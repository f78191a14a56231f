"""A miniature Visual7W."""

import random
from pathlib import Path

from benchmark_builder.sources.miniatures.files import draw, save_image, save_json
from benchmark_builder.sources.miniatures.world import Picture, single_object_picture

_IMAGES = range(600_001, 600_401)


def write(root: Path, rng: random.Random) -> None:
    """Write Visual7W's images and telling questions under `root`."""
    images = []
    for number in _IMAGES:
        picture = single_object_picture(number)
        save_image(root / f"visual7w/images/v7w_{number}.jpg", draw(picture))
        chosen_pairs = rng.sample(_pairs(picture), 3)
        records = [
            {
                "qa_id": number * 10 + position,
                "image_id": number,
                "question": question,
                "answer": answer,
                "type": question.split()[0].lower(),
                "multiple_choices": [],
            }
            for position, (question, answer) in enumerate(chosen_pairs)
        ]
        images.append({"image_id": number, "filename": f"v7w_{number}.jpg", "split": "train", "qa_pairs": records})
    save_json(root / "visual7w/dataset_v7w_telling.json", {"images": images})


def _pairs(picture: Picture) -> list[tuple[str, str]]:
    """Return a question and its answer for each of the six question words."""
    [thing] = picture.things
    the_thing = f"the {thing.size} {thing.color} thing"
    return [
        (f"What is {the_thing}?", f"A {thing.name}."),
        (f"Where is {the_thing}?", f"In the {picture.scene.place}."),
        (f"How was {the_thing} made?", f"From {thing.material}."),
        (f"When is {the_thing} used?", f"During {thing.sort.use}."),
        (f"Who is next to {the_thing}?", "No one."),
        (f"Why is {the_thing} there?", f"For {thing.sort.use}."),
    ]
