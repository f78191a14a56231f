from pathlib import Path

from PIL import Image

from benchmark_builder.core.files import LooseFile
from benchmark_builder.images.opening import open_image


def test_a_rotated_greyscale_image_comes_upright_in_rgb():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (20, 10)).save("a.jpg", exif=exif)
    image = open_image(LooseFile(Path("a.jpg")))
    assert (image.size, image.mode) == ((10, 20), "RGB")
