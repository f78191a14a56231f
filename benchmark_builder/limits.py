"""The largest inputs that cvb takes. Each is far above real use."""

from pathlib import Path

from benchmark_builder.errors import CvbError

DATA = 8_000_000_000  # bytes of a table or a source file, unpacked
DESCRIPTION = 16_000_000  # bytes of manifest.json, index.json or run.json
SETTINGS = 250_000  # bytes of a recipe or a sweep file
NESTING = 50  # levels of tables in a recipe or a sweep file


def check_size(place: object, size: int, max_bytes: int = DATA) -> None:
    """Refuse an input of `size` bytes if that is over `max_bytes`. `place` names it in the error."""
    if size > max_bytes:
        raise CvbError(f"{place} has more than {max_bytes:,} bytes, the limit for such a file. Is it the right one?")


def read_within(path: Path, max_bytes: int) -> bytes:
    """The file's bytes. A file over `max_bytes` is refused before it is read."""
    check_size(path, path.stat().st_size, max_bytes)
    return path.read_bytes()
