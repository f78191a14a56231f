"""The largest inputs that cvb takes. Each is far above real use."""

from pathlib import Path

from benchmark_builder.errors import CvbError

DATA = 8_000_000_000  # bytes of a table or a source file, unpacked
DESCRIPTION = 16_000_000  # of manifest.json, index.json or run.json
SETTINGS = 250_000  # of a recipe or a sweep file
NESTING = 50  # of the tables in those


def check_size(place: object, size: int, most: int = DATA) -> None:
    if size > most:
        raise CvbError(f"{place} has more than {most:,} bytes, the limit for such a file. Is it the right one?")


def read_within(path: Path, most: int) -> bytes:
    check_size(path, path.stat().st_size, most)
    return path.read_bytes()
