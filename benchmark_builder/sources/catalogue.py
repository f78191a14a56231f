"""The catalogue of upstream data sets and their downloads."""

import os
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

import msgspec


class Download(msgspec.Struct, frozen=True):
    url: str
    megabytes: int | None = None
    holds: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    def provides(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.holds or [self.name])

    def address(self, dataset: str) -> str:
        """A mirror is laid out like the data folder."""
        mirror = os.environ.get("CVB_MIRROR")
        return f"{mirror.rstrip('/')}/{dataset}/{self.name}" if mirror else self.url


class Dataset(msgspec.Struct, frozen=True):
    title: str
    licence: str
    citation: str
    downloads: tuple[Download, ...] = ()
    by_request: str = ""


@cache
def catalogue() -> dict[str, Dataset]:
    return msgspec.toml.decode((files(__package__) / "catalogue.toml").read_bytes(), type=dict[str, Dataset])
