"""A miniature of Karpathy's split and of VQACL's category map, for the miniature VQA v2."""

import random
from pathlib import Path

from benchmark_builder.sources.miniatures.files import save_json
from benchmark_builder.sources.miniatures.vqa import COCO
from benchmark_builder.sources.miniatures.world import single_object_picture

_SPLITS_FROM = {"train": 1, "restval": 901, "val": 1181, "test": 1241}  # each one's first image
_WITHOUT_CATEGORY = 50  # one image in this many


def write(root: Path, rng: random.Random) -> None:
    names = {number: f"COCO_{half}_{number:012d}" for half, numbers in COCO.items() for number in numbers}
    images = [
        {"cocoid": number, "split": [split for split, first in _SPLITS_FROM.items() if first <= number][-1]}
        for number in names
    ]
    save_json(root / "karpathy/dataset_coco.json", {"images": images})

    shown = {
        name: single_object_picture(number).things[0].name
        for number, name in names.items()
        if number % _WITHOUT_CATEGORY
    }
    things = sorted(set(shown.values()))
    ids = dict(zip(things, rng.sample(range(1, 91), len(things)), strict=True))
    save_json(root / "vqacl/ImgId_cate_map.json", {name: ids[thing] for name, thing in shown.items()})
