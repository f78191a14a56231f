"""A user's text file as a string."""

import json
from pathlib import Path

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError


def read_text(path: Path, max_bytes: int = limits.DATA) -> str:
    return decode(path, limits.read_within(path, max_bytes))


def decode(path: Path, data: bytes) -> str:
    """The text of the bytes that were read from `path`."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CvbError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
