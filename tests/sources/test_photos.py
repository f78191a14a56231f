from pathlib import Path

from PIL import Image

from benchmark_builder.sources.files import LooseFile
from benchmark_builder.sources.photos import open_photo


def test_a_rotated_greyscale_photo_comes_upright_in_rgb():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (20, 10)).save("a.jpg", exif=exif)
    photo = open_photo(LooseFile(Path("a.jpg")))
    assert (photo.size, photo.mode) == ((10, 20), "RGB")
