"""The control that shows whether a model uses its images."""

import random
from collections.abc import Callable, Iterable

from benchmark_builder import CvbError
from reference_models.data.samples import Sample

SHUFFLED = {"shuffled_images": True}  # in each prediction, for the score's signature


def image_shuffler(split: Iterable[Sample]) -> Callable[[Sample], Sample]:
    """Return a function that gives a sample of this split another image of the split.

    The pairs of images are random, but always the same.
    """
    sample_by_path = {str(sample.image_path): sample for sample in split}
    paths = sorted(sample_by_path)
    if len(paths) < 2:
        raise CvbError("--shuffle-images needs a split with two images or more.")
    random.Random(0).shuffle(paths)
    rotated_paths = paths[1:] + paths[:1]
    next_path = dict(zip(paths, rotated_paths, strict=True))

    def with_other_image(sample: Sample) -> Sample:
        other_path = next_path[str(sample.image_path)]
        return sample.with_image_of(sample_by_path[other_path])

    return with_other_image
