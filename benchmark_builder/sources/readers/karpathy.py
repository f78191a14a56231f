"""Karpathy's split of COCO's images."""

from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole

FILE = "karpathy/dataset_coco.json"


class _Image(Record):
    cocoid: int
    split: str


class _Images(Record):
    images: list[_Image]


def read_splits(sources: Sources) -> dict[str, str]:
    """Return the split of each `image_id`: train, restval, val or test."""
    return {f"coco:{image.cocoid}": image.split for image in read_whole(sources, FILE, _Images).images}
