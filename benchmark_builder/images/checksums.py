"""Tells images apart by their content.

The ids of a known data set tell its images apart, but the paths in an imported table do not.
"""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from benchmark_builder.core.console import progress
from benchmark_builder.core.files import SourceFile, content_checksum


def file_checksums(files: Mapping[str, SourceFile]) -> dict[str, str]:
    """Return the SHA-256 of each file, under the same keys as `files`."""
    with ThreadPoolExecutor() as pool:
        checksums = progress("Reading images", " images", pool.map(content_checksum, files.values()), total=len(files))
        return dict(zip(files, checksums, strict=True))


def checksum_table(rows: pd.DataFrame, checksums: Mapping[str, str]) -> pd.DataFrame:
    """Return the table `image_checksums`, through which the images are part of an import's fingerprint.

    The table has a row for each of `rows` with an image. `checksums` holds the SHA-256 of the files that are present,
    by path. An image without a file is known by the SHA-256 of its path, which can be published although the path is a
    local one.
    """
    rows = rows[rows["image_path"].notna()]
    paths = rows["image_path"].tolist()
    columns = {
        "task": rows["task"].tolist(),
        "question_id": rows["question_id"].tolist(),
        "file_sha256": [checksums.get(path) for path in paths],
        "path_sha256": [None if path in checksums else _path_checksum(path) for path in paths],
    }
    return pd.DataFrame(columns, dtype="str")


def _path_checksum(image_path: str) -> str:
    return hashlib.sha256(image_path.removeprefix("./").encode()).hexdigest()
