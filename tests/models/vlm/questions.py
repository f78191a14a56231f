"""Eight questions whose answers depend on both the image and the text, and all of which differ."""

import random
from types import SimpleNamespace

from PIL import Image

from reference_models import Sample

_SIZES = {"red": (32, 32), "green": (48, 24), "blue": (24, 48), "grey": (40, 32)}
_IMAGES = SimpleNamespace(image=lambda colour: Image.new("RGB", _SIZES[colour], colour))


def ask(question, answer, colour=""):
    """Return a sample about an image of one colour, or without an image."""
    return Sample("object", question, (answer,), image_path=colour, manifest=_IMAGES)


def batch_of(model, samples):
    return model.collate(samples, random.Random(0))


EIGHT = [ask("what colour", colour, colour) for colour in _SIZES]
EIGHT += [ask("and what is the shade", f"dark {colour}", colour) for colour in _SIZES]
MIXED = [EIGHT[0], ask("what is it", "light grey"), EIGHT[5], EIGHT[2]]
