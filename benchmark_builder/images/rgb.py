"""Any image as a viewer shows it. An exported lmms-eval task carries this file, so it imports nothing of cvb's."""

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
    """The image turned as its EXIF says, in 8-bit RGB, and on white where it is transparent."""
    image = _upright(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float64))
        is_16_bit = image.mode.startswith("I;16") or values.max() > 255
        white = max(65535, values.max()) if is_16_bit else 1 if image.mode == "F" and values.max() <= 1 else 255
        image = Image.fromarray((values.clip(0) * 255 / white).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the other tags anew, and fails on one that a camera has mistyped."""
    image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # a viewer ignores EXIF data that it cannot read
        return image
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image
