"""Turns data from elsewhere into a manifest."""

from pathlib import Path

from benchmark_builder.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.user_table import read_user_table
from benchmark_builder.manifest.writing import check_destination, write_manifest


def import_manifest(path: PathLike, out: PathLike | None = None) -> Manifest:
    """Import a table of references with `question_id`, and `answer` or `answers`.

    The manifest is named after `out`, by default `manifests/` and the file's name.
    """
    path = Path(path)
    out = MANIFESTS / path.stem if out is None else Path(out)
    name = out.resolve().name
    check_destination(out, name, "user")
    return write_manifest(out, name, "user", read_user_table(path), checksums={path.name: checksum(path)})
