"""The control that shows whether a model uses its images."""

import random
from collections.abc import Iterable
from typing import TypeVar

from benchmark_builder import CvbError

T = TypeVar("T", int, str)

SHUFFLED = {"shuffled_images": True}  # in each prediction, for the score's signature


def other_images(images: Iterable[T]) -> dict[T, T]:
    """Another of these images for each one, at random. The same images are always paired in the same way."""
    distinct = sorted(set(images))
    if len(distinct) < 2:
        raise CvbError("--shuffle-images needs a split with two images or more.")
    random.Random(0).shuffle(distinct)
    return dict(zip(distinct, distinct[1:] + distinct[:1], strict=True))
