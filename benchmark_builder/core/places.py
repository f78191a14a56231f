"""Paths that are stored in a folder, in a form that survives a move and does not name the user's home folder."""

import os
import re
from pathlib import Path

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError

PLACES_FILE = ".places.json"


class Place(msgspec.Struct, frozen=True):
    """This says where a file or a folder was, as seen from the folder that stores the place."""

    relative: str  # holds if both have been moved together
    absolute: str  # holds if only the storing folder has been moved

    @classmethod
    def of(cls, path: Path, start: Path) -> "Place":
        """Return the place of `path` for the folder `start`. A way that leads into the home folder begins with `~`."""
        path = path.resolve()
        start = start.resolve()
        absolute = without_home(str(path))
        enters_home = absolute.startswith("~") and not without_home(str(start)).startswith("~")
        if enters_home or path.anchor != start.anchor:
            return cls(absolute, absolute)
        return cls(Path(os.path.relpath(path, start)).as_posix(), absolute)

    def candidates(self, start: Path) -> list[Path]:
        """Return the paths that the place may stand for in the folder `start`, with the relative path first."""
        return [path_from(start, self.relative), path_from(start, self.absolute)]


class Places(msgspec.Struct, frozen=True):
    """These are the local files and folders that a manifest was made from."""

    paths: dict[str, Place] = {}
    images: dict[str, str] = {}  # the SHA-256 of a few images, by which their folder is recognised after a move

    def existing(self, start: Path) -> dict[str, Path]:
        """Return the first path of each place that exists, by the place's key."""
        paths: dict[str, Path] = {}
        for key, place in self.paths.items():
            for path in place.candidates(start):
                if os.path.exists(path):  # noqa: PTH110 (`Path.exists` fails in a folder that is closed to us)
                    paths.setdefault(key, path)
        return paths


def path_from(start: Path, stored: str) -> Path:
    """Return the absolute path for a stored path, which is absolute, begins with `~`, or starts from `start`."""
    return Path(os.path.normpath(start.resolve() / os.path.expanduser(stored)))  # noqa: PTH111 (any text is safe)


def without_home(text: str) -> str:
    """Return the text with `~` wherever a path begins with the user's home folder."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (an account may have no home folder)
    for folder in (home, home.resolve()):
        if folder.is_absolute() and len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w./~-]){re.escape(str(folder))}(?=[/\\'\"]|$)", "~", text)
    return text


def read_places(folder: Path) -> Places:
    """Return the places that `folder` stores. A folder of an earlier release has none."""
    file = folder / PLACES_FILE
    if not file.exists():
        return Places()
    try:
        return msgspec.json.decode(limits.read_within(file, limits.DESCRIPTION), type=Places)
    except ValueError:
        raise CvbError(f"{file} is damaged. Delete it, and name the sources with --sources.") from None


def write_places(folder: Path, places: Places) -> None:
    with new_file(folder / PLACES_FILE) as draft:
        draft.write_bytes(msgspec.json.encode(places))
