"""Turns data from elsewhere into a manifest."""

from pathlib import Path
from typing import get_args

from benchmark_builder.errors import unknown
from benchmark_builder.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.metadata import Kind
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.user_table import read_user_table
from benchmark_builder.manifest.writing import check_destination, write_manifest


def import_manifest(path: PathLike, out: PathLike | None = None, *, kind: Kind = "answering") -> Manifest:
    """Import a table of references with `question_id`, and `answer` or `answers`; for `asking`, `question` or `questions`.

    The manifest is named after `out`, by default `manifests/` and the file's name.
    """
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))
    path = Path(path)
    out = MANIFESTS / path.stem if out is None else Path(out)
    name = out.resolve().name
    check_destination(out, name, "user")
    return write_manifest(out, name, "user", read_user_table(path, kind), checksums={path.name: checksum(path)})
