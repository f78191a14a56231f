"""Opens images, and finds the ones that cannot be opened."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from benchmark_builder.core.console import progress
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import SourceFile
from benchmark_builder.images.rgb import upright_rgb


def open_image(file: SourceFile, min_size: int | None = None) -> Image.Image:
    """Decode an image, upright and in RGB.

    With `min_size`, a JPEG may be decoded faster at a smaller size, down to that many pixels a side.
    """
    try:
        with file.open() as stream, Image.open(stream) as image:
            if min_size:
                image.draft("RGB", (min_size, min_size))
            return upright_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CvbError(f"{file} is not a readable image: {error}") from None


def unreadable(files: Mapping[str, SourceFile]) -> list[str]:
    """Return the keys of the files that cannot be decoded as images."""
    with ThreadPoolExecutor() as pool:
        results = progress("Checking images", " images", pool.map(is_readable, files.values()), total=len(files))
        return [key for key, readable in zip(files, results, strict=True) if not readable]


def is_readable(file: SourceFile) -> bool:
    """Return whether the file can be decoded as an image."""
    try:
        open_image(file, min_size=1)
    except CvbError:
        return False
    return True
