"""Refuses an output path at which a command would destroy its own input, a manifest or a run."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import RUN_FILE, PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.image_folders import local_inputs
from benchmark_builder.manifest.metadata import (
    FEATURES_FOLDER,
    IMAGES_FOLDER,
    IMPORTED_FROM_FILE,
    LOCAL_FILES,
    METADATA_FILE,
    read_metadata,
)

_RUN_ENTRIES = re.compile(
    r"(run|scores|vocabulary)\.json|(predictions|losses)\.jsonl|stage-\d+|training|provenance|\.lock"
)
_LATER_PREDICTIONS = re.compile(r"predictions-.*\.jsonl")  # that `cvb predict` has added to a run
_IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def check_output(out: PathLike, inputs: Iterable[PathLike | None] = (), *, option: str = "--out") -> None:
    """Raise a `CvbError` if `out` is one of the `inputs`, a manifest's folder, or part of a manifest or of a run.

    Links and other spellings of a path count as that path. An input that is None or does not exist is passed over.
    With a manifest's folder among the inputs, the files that the manifest was made from count as inputs too, and
    so does any image file.
    A new file beside those of a manifest or a run is allowed. `option` is the flag that the error tells to change.
    """
    path = Path(out).expanduser()
    remedy = f"Choose another {option}."
    if _manifest_entries(path):
        raise CvbError(f"{path} is the manifest's own folder. {remedy}")
    input_paths = (Path(name).expanduser() for name in inputs if name is not None)
    for input_path in input_paths:
        if _is_same_file(path, input_path):
            raise CvbError(f"{path} is an input of this command, and would be replaced. {remedy}")
        if path.is_file() and _manifest_entries(input_path) and _is_source_of(input_path, path):
            raise CvbError(f"{path} is the input that {input_path} was made from, and would be replaced. {remedy}")
        if path.is_file() and _manifest_entries(input_path) and path.suffix.lower() in _IMAGE_SUFFIXES:
            raise CvbError(f"{path} is an image, perhaps of {input_path}, and would be replaced. {remedy}")
    for spelling in (path.absolute(), Path(os.path.realpath(path))):
        for entry in (spelling, *spelling.parents):
            if entry.name.lower() in _manifest_entries(entry.parent):
                raise CvbError(f"{path} is the manifest's own: it is part of {entry.parent}. {remedy}")
            if _is_part_of_run(entry):
                raise CvbError(f"{path} is the run's own: it is part of {entry.parent}. {remedy}")


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _is_source_of(manifest_folder: Path, file: Path) -> bool:
    """Return whether the manifest was imported from the path `file`, or was made from a file with the same content."""
    table = local_inputs(manifest_folder).get(IMPORTED_FROM_FILE)
    if table is not None and _is_same_file(file, table):
        return True
    return checksum(file) in read_metadata(manifest_folder).sources.values()


def _manifest_entries(folder: Path) -> set[str]:
    """Return the lower-case names that belong to the manifest in `folder`, or none if it holds no manifest."""
    try:
        listed = read_metadata(folder).files
    except (CvbError, OSError):  # other tools also name a file manifest.json
        return set()
    return {name.lower() for name in (METADATA_FILE, IMAGES_FOLDER, FEATURES_FOLDER, *LOCAL_FILES, *listed)}


def _is_part_of_run(entry: Path) -> bool:
    if not (entry.parent / RUN_FILE).is_file():
        return False
    name = entry.name.lower()
    if _RUN_ENTRIES.fullmatch(name):
        return True
    return _LATER_PREDICTIONS.fullmatch(name) is not None and entry.exists()
