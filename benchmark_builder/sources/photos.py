"""Opens photos, and finds the ones that cannot be opened."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from PIL import Image, ImageOps

from benchmark_builder.console import progress
from benchmark_builder.errors import CvbError
from benchmark_builder.sources.files import SourceFile


def open_photo(file: SourceFile, at_least: int | None = None) -> Image.Image:
    """An upright RGB picture. With `at_least`, a JPEG may be decoded faster at a smaller size, down to that side."""
    try:
        with file.open() as stream, Image.open(stream) as image:
            if at_least:
                image.draft("RGB", (at_least, at_least))
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CvbError(f"{file} is not a readable photo: {error}") from None


def unreadable(files: Mapping[str, SourceFile]) -> list[str]:
    """The keys of the files that are not whole photos."""
    with ThreadPoolExecutor() as pool:
        verdicts = progress("Checking photos", " photos", pool.map(_opens, files.values()), total=len(files))
        return [key for key, opens in zip(files, verdicts, strict=True) if not opens]


def _opens(file: SourceFile) -> bool:
    try:
        open_photo(file, at_least=1)
    except CvbError:
        return False
    return True
