"""Draws and saves what the miniature sources hold."""

from pathlib import Path

import msgspec
from PIL import Image, ImageDraw

from benchmark_builder.sources.miniatures.world import DOTS, SIDE, Picture, world

_PLATES = {"wood": (205, 165, 115), "metal": (250, 250, 250)}


def draw(picture: Picture) -> Image.Image:
    """Return the picture as an image.

    The backdrop shows the place. A thing's icon shows its name, colour and size, and its plate shows the material.
    """
    image = Image.new("RGB", (SIDE, SIDE), picture.scene.backdrop)
    pen = ImageDraw.Draw(image)
    for thing in picture.things:
        left, top, side = thing.box
        dot_size = DOTS[thing.size]
        pen.rectangle((left - 1, top - 1, left + side, top + side), _PLATES[thing.material])
        for row, marks in enumerate(thing.sort.icon.split()):
            for column, mark in enumerate(marks):
                if mark == "#":
                    x = left + column * dot_size
                    y = top + row * dot_size
                    pen.rectangle((x, y, x + dot_size - 1, y + dot_size - 1), world().colours[thing.color])
    return image


def save_image(path: Path, image: Image.Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92, subsampling=0)


def save_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(content))
