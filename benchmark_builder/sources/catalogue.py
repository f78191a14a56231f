"""The catalogue of upstream data sets and their downloads."""

import hashlib
import os
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from pathlib import Path, PurePosixPath

import msgspec

from benchmark_builder.sources.download import download


class Download(msgspec.Struct, frozen=True):
    url: str
    megabytes: int | None = None
    holds: tuple[str, ...] = ()
    git_blob: str = ""
    numbered: int = 0
    image_folder: str = ""  # of an archive of images: the folder that a manifest's `image_path` gives them

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    def provides(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.holds or [self.name])

    def fetch(self, dataset: str, folder: Path) -> None:
        download(self.address(dataset), folder / self.name, self._is_intact if self.git_blob else None)

    def _is_intact(self, path: Path) -> bool:
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == self.git_blob

    def address(self, dataset: str) -> str:
        """The URL to fetch: the publisher's, or `$CVB_MIRROR/dataset/name` if that variable is set."""
        mirror = os.environ.get("CVB_MIRROR")
        return f"{mirror.rstrip('/')}/{dataset}/{self.name}" if mirror else self.url


class Dataset(msgspec.Struct, frozen=True):
    title: str
    licence: str
    citation: str
    downloads: tuple[Download, ...] = ()
    by_request: str = ""

    def providers(self, name: str) -> list[Download]:
        """The downloads that hold a file."""
        singles = (
            msgspec.structs.replace(item, url=item.url.format(number))
            for item in self.downloads
            for number in range(1, max(item.numbered, 1) + 1)
        )
        return [item for item in singles if item.provides(name)]


@cache
def catalogue() -> dict[str, Dataset]:
    """Every source data set and authors' release, by the name of its folder."""
    found: dict[str, Dataset] = {}
    for package in (__package__, "benchmark_builder.manifests"):
        found |= msgspec.toml.decode((files(package) / "catalogue.toml").read_bytes(), type=dict[str, Dataset])
    return found


def image_archives(image_path: str, origin: str) -> list[Download]:
    """The archives that may hold an image of a manifest of this `origin`, the likeliest first."""
    dataset = image_path.partition("/")[0]
    folder, _, name = image_path.rpartition("/")
    if dataset not in catalogue():
        return []
    archives = [item for item in catalogue()[dataset].downloads if item.image_folder and item.provides(name)]
    named = [item for item in archives if folder == f"{dataset}/{item.image_folder}"]
    if origin == "user":  # a user's own image may have any name, so the whole path must be the data set's
        return named
    if origin == "release":  # its records do not say which of Visual Genome's two folders has an image
        return named + [item for item in archives if item not in named]
    return named or archives
