"""A miniature of Karpathy's split and of VQACL's category map, for the miniature VQA v2."""

import random
from pathlib import Path

from benchmark_builder.sources.miniatures.files import save_json
from benchmark_builder.sources.miniatures.vqa import COCO
from benchmark_builder.sources.miniatures.world import single_object_picture

_SPLITS_FROM = {"train": 1, "restval": 901, "val": 1181, "test": 1241}  # each split's first image
_WITHOUT_CATEGORY = 50  # one image in this many


def write(root: Path, rng: random.Random) -> None:
    """Write Karpathy's split and VQACL's category map under `root`."""
    image_names: dict[int, str] = {}
    for half, numbers in COCO.items():
        for number in numbers:
            image_names[number] = f"COCO_{half}_{number:012d}"
    images = [{"cocoid": number, "split": _split_of(number)} for number in image_names]
    save_json(root / "karpathy/dataset_coco.json", {"images": images})

    thing_by_image: dict[str, str] = {}
    for number, name in image_names.items():
        if number % _WITHOUT_CATEGORY != 0:
            thing_by_image[name] = single_object_picture(number).things[0].name
    things = sorted(set(thing_by_image.values()))
    category_ids = rng.sample(range(1, 91), len(things))
    category_by_thing = dict(zip(things, category_ids, strict=True))
    category_by_image = {name: category_by_thing[thing] for name, thing in thing_by_image.items()}
    save_json(root / "vqacl/ImgId_cate_map.json", category_by_image)


def _split_of(number: int) -> str:
    """Return the last split that begins at or before the image `number`."""
    begun = [split for split, first_image in _SPLITS_FROM.items() if first_image <= number]
    return begun[-1]
