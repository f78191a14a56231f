"""Writes an export's files."""

from collections.abc import Mapping
from pathlib import Path

from benchmark_builder.core.atomic import new_file
from benchmark_builder.manifest.output_paths import check_output
from benchmark_builder.manifest.reading import Manifest


def write_files(contents: Mapping[Path, bytes], manifest: Manifest) -> None:
    """Write each file, unless one of them would replace a source of the `manifest`, or part of a manifest or a run."""
    for path in contents:
        check_output(path, [manifest.path])
    for path, content in contents.items():
        with new_file(path) as draft:
            draft.write_bytes(content)
