"""Finds the folder that the user meant, when `--sources` is too deep or one level too high."""

import os
import shlex
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from benchmark_builder.core.errors import CvbError, counted
from benchmark_builder.core.files import stays_inside
from benchmark_builder.core.folders import data_folder
from benchmark_builder.sources.folder import Sources

_SHOWN = 5


def wrong_level_advice(given: Sources, image_paths: Collection[str], lacking: Collection[str]) -> list[str]:
    """Sentences that name the folders above or directly below `given` that have some of the `lacking` images.

    There are none if `given` has any of `image_paths`, which are all the manifest's: its level is then right.
    """
    wanted = [path for path in lacking if stays_inside(path)]
    if not wanted or any(given.find(path) for path in image_paths if stays_inside(path)):
        return []
    first_names = {PurePosixPath(path).parts[0] for path in wanted}
    counts = {}
    for folder in _neighbours(given.root, first_names):
        count = _count_images(Sources(folder, by_name=given.by_name), wanted, first_names)
        if count:
            counts[folder] = count
    if not counts:
        return []
    lines = [f"--sources {given.root} has none of the images: it must be the folder that {wanted[0]} starts from."]
    for folder in sorted(counts, key=lambda folder: -counts[folder])[:_SHOWN]:
        amount = f"{counts[folder]:,} of the {counted(len(lacking), 'missing image')}"
        lines.append(f"Pass `--sources {shlex.quote(str(folder))}`, which has {amount}.")
    return lines


def _neighbours(given: Path, first_names: Collection[str]) -> list[Path]:
    """The parent of `given`, the folder above a data set's folder that `given` lies in, and its sub-folders."""
    folders = []
    as_typed = Path(os.path.normpath(given.absolute()))  # a link has another parent than its target
    for folder in (as_typed, given.resolve()):
        folders.append(folder.parent)
        folders += [above.parent for above in folder.parents if above.name in first_names]
    _, subfolders, _ = next(os.walk(given), ("", [], []))
    folders += [given.absolute() / name for name in sorted(subfolders)]
    unfinished_downloads = (data_folder() / "downloads").resolve()
    distinct = dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders)
    return [folder for folder in distinct if folder != unfinished_downloads]


def _count_images(sources: Sources, image_paths: Collection[str], first_names: set[str]) -> int:
    """How many of the images the folder has. `first_names` are the first parts of their paths."""
    try:
        if first_names.isdisjoint(entry.name for entry in sources.root.iterdir()):
            return 0
        return sum(sources.find(path) is not None for path in image_paths)
    except (CvbError, OSError):  # the user did not name this folder, so a fault in it must stop nothing
        return 0
