"""Fetches the photos that a manifest uses into its own folder, and keeps no others."""

import shutil

from benchmark_builder.atomic import new_file
from benchmark_builder.console import log, progress
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.folders import cache_folder
from benchmark_builder.manifest.metadata import PHOTOS_FOLDER
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.sample import miniature_sources
from benchmark_builder.sources.catalogue import catalogue
from benchmark_builder.sources.files import stays_inside
from benchmark_builder.sources.folder import Sources


def fetch_photos(manifest: Manifest) -> None:
    """The publishers offer whole archives only. One at a time is downloaded, emptied of what is wanted, and deleted."""
    folder = manifest.path / PHOTOS_FOLDER
    paths = manifest._photo_paths()
    if strays := [path for path in paths if not stays_inside(path)]:
        raise CvbError(f"{manifest.name} is refused its photos: {strays[0]!r} points outside the photos' folder.")

    def take(sources: Sources, wanted: list[str]) -> list[str]:
        """Returns those that are still wanted."""
        for path in progress("Copying photos", " photos", wanted):
            if file := sources.find(path):
                with file.open() as photo, new_file(folder / path) as draft, draft.open("wb") as copy:
                    shutil.copyfileobj(photo, copy)
        return [path for path in wanted if not (folder / path).exists()]

    at_hand = Sources.at(miniature_sources() if manifest.origin == "sample" else None)
    lacking = take(at_hand, [path for path in paths if not (folder / path).exists()])
    kinds = {(path.partition("/")[0], path.rpartition("/")[2]) for path in lacking}
    for dataset, entry in catalogue().items():
        for item in entry.downloads:
            wanted = [path for path in lacking if path.startswith(f"{dataset}/")]
            if wanted and any(item.provides(name) for home, name in kinds if home == dataset):
                log.info(f"Downloading {item.url}" + (f", {item.megabytes / 1000:.1f} GB." if item.megabytes else "."))
                item.fetch(dataset, waiting := cache_folder() / "downloads" / dataset)
                try:
                    left = take(Sources.within(waiting / item.name), wanted)
                except CvbError:
                    (waiting / item.name).unlink()
                    raise
                (waiting / item.name).unlink()
                lacking = sorted(set(lacking) - set(wanted) | set(left))
    if lacking:
        raise CvbError(
            f"The manifest is whole, but no download has {counted(len(lacking), 'photo')}: {a_few(lacking)}."
        )
