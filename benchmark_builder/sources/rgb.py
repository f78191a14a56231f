"""Any image as a viewer shows it. An exported lmms-eval task carries this file, so it imports nothing of cvb's."""

import numpy as np
from PIL import Image, ImageOps


def upright_rgb(image: Image.Image) -> Image.Image:
    """The image turned as its EXIF says, in 8-bit RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float64))
        is_16_bit = image.mode.startswith("I;16") or values.max() > 255
        white = max(65535, values.max()) if is_16_bit else 1 if image.mode == "F" and values.max() <= 1 else 255
        image = Image.fromarray((values.clip(0) * 255 / white).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
