"""The control that shows whether a model uses its images."""

import random
from collections.abc import Callable, Iterable

from benchmark_builder import CvbError
from reference_models.data.samples import Sample

SHUFFLED = {"shuffled_images": True}  # in each prediction, for the score's signature


def image_shuffler(split: Iterable[Sample]) -> Callable[[Sample], Sample]:
    """A function that gives a sample of this split another of its images. The pairs are random, but always the same."""
    by_image = {str(sample.image_path): sample for sample in split}
    paths = sorted(by_image)
    if len(paths) < 2:
        raise CvbError("--shuffle-images needs a split with two images or more.")
    random.Random(0).shuffle(paths)
    other = dict(zip(paths, paths[1:] + paths[:1], strict=True))
    return lambda sample: sample.with_image_of(by_image[other[str(sample.image_path)]])
