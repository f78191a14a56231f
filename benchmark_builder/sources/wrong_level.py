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


def wrong_level_advice(sources: Sources, image_paths: Collection[str], lacking: Collection[str]) -> list[str]:
    """Return sentences that name the folders above or directly below `sources` that have some `lacking` images.

    `image_paths` are all of the manifest's images. If `sources` has any of them, its level is right, and the result is
    empty.
    """
    wanted = [path for path in lacking if stays_inside(path)]
    if not wanted or any(sources.find(path) for path in image_paths if stays_inside(path)):
        return []
    first_names = {PurePosixPath(path).parts[0] for path in wanted}
    counts: dict[Path, int] = {}
    for folder in _neighbours(sources.root, first_names):
        count = _count_images(Sources(folder, by_name=sources.by_name), wanted, first_names)
        if count:
            counts[folder] = count
    if not counts:
        return []
    lines = [f"--sources {sources.root} has none of the images: it must be the folder that {wanted[0]} starts from."]
    for folder in sorted(counts, key=lambda folder: -counts[folder])[:_SHOWN]:
        amount = f"{counts[folder]:,} of the {counted(len(lacking), 'missing image')}"
        lines.append(f"Pass `--sources {shlex.quote(str(folder))}`, which has {amount}.")
    return lines


def _neighbours(root: Path, first_names: Collection[str]) -> list[Path]:
    """Return the parent of `root`, the folder above a data set's folder that `root` lies in, and its sub-folders."""
    folders = []
    as_typed = Path(os.path.normpath(root.absolute()))  # a link has another parent than its target
    for folder in (as_typed, root.resolve()):
        folders.append(folder.parent)
        folders += [ancestor.parent for ancestor in folder.parents if ancestor.name in first_names]
    _, subfolders, _ = next(os.walk(root), ("", [], []))
    folders += [root.absolute() / name for name in sorted(subfolders)]
    unfinished_downloads = (data_folder() / "downloads").resolve()
    distinct = dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders)
    return [folder for folder in distinct if folder != unfinished_downloads]


def _count_images(sources: Sources, image_paths: Collection[str], first_names: set[str]) -> int:
    """Return how many of the images `sources` has. `first_names` are the first parts of the images' paths."""
    try:
        if first_names.isdisjoint(entry.name for entry in sources.root.iterdir()):
            return 0
        return sum(sources.find(path) is not None for path in image_paths)
    except (CvbError, OSError):  # the user did not name this folder, so a fault in it must stop nothing
        return 0
