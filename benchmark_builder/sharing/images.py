"""Fetches the images that a manifest uses into its own folder, and keeps no others."""

import shutil

from benchmark_builder.atomic import new_file
from benchmark_builder.console import log, progress
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.folders import cache_folder
from benchmark_builder.manifest.metadata import IMAGES_FOLDER
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.sample import miniature_sources
from benchmark_builder.sources.catalogue import catalogue
from benchmark_builder.sources.files import stays_inside
from benchmark_builder.sources.folder import Sources


def fetch_images(manifest: Manifest) -> None:
    """Copy the manifest's images into its `photos/` folder, downloading those that are not on disk.

    The publishers offer whole archives only. To save space, each is deleted before the next is downloaded.
    """
    folder = manifest.path / IMAGES_FOLDER
    paths = manifest._image_paths()
    if unexpected := [path for path in paths if not stays_inside(path)]:
        raise CvbError(f"{manifest.name} is refused its images: {unexpected[0]!r} points outside the images' folder.")

    def take(sources: Sources, wanted: list[str]) -> list[str]:
        """Copy those of the `wanted` images that `sources` has, and return the paths of the others."""
        for path in progress("Copying images", " images", wanted):
            if file := sources.find(path):
                with file.open() as original, new_file(folder / path) as draft, draft.open("wb") as copy:
                    shutil.copyfileobj(original, copy)
        return [path for path in wanted if not (folder / path).exists()]

    at_hand = Sources.at(miniature_sources() if manifest.origin == "sample" else None)
    at_hand.by_name = manifest.origin != "user"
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
            f"The manifest is whole, but no download has {counted(len(lacking), 'image')}: {a_few(lacking)}."
        )
