"""Reads a user's text file as a string."""

import json
from pathlib import Path

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError


def read_text(path: Path, max_bytes: int = limits.DATA) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32. A file over `max_bytes` is refused."""
    return decode(path, limits.read_within(path, max_bytes))


def decode(path: Path, data: bytes) -> str:
    """Return the text of `data`, the bytes that were read from `path`. The path is used only in errors."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CvbError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
