"""VQACL's map from a COCO image to the category of one object in it."""

from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import read_whole

MAP_FILE = "vqacl/ImgId_cate_map.json"


def image_path(name: str) -> str:
    """Return the `image_path` for a name such as COCO_val2014_000000558840."""
    split = name.removeprefix("COCO_").partition("_")[0]
    return f"coco/{split}/{name}.jpg"


def read_categories(sources: Sources) -> dict[str, int]:
    """Return COCO's category id for each `image_path`."""
    return {image_path(name): category for name, category in read_whole(sources, MAP_FILE, dict[str, int]).items()}
