"""Converts any image to what a viewer shows.

An exported lmms-eval task carries this file, so the file imports nothing of cvb.
"""

import struct

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

# Pillow refuses a PNG whose colour profile or comment unpacks to over 1 MB, and has no argument for that.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 64 << 20)

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return the image turned as its EXIF data says, in 8-bit RGB, and on white where it is transparent."""
    image = _upright(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float64))
        is_16_bit = image.mode.startswith("I;16") or values.max() > 255
        if is_16_bit:
            white = max(65535, values.max())
        elif image.mode == "F" and values.max() <= 1:
            white = 1
        else:
            white = 255
        image = Image.fromarray((values.clip(0) * 255 / white).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Return the image turned as its EXIF data says.

    Pillow's `exif_transpose` is not used: it also writes the other tags anew, and fails on a tag that a camera has
    written with the wrong type.
    """
    image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # a viewer ignores EXIF data that it cannot read
        return image
    if orientation in _TO_UPRIGHT:
        return image.transpose(_TO_UPRIGHT[orientation])
    return image
