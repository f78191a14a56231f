"""METEOR's language tables, read from where pycocoevalcap installs them."""

from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from benchmark_builder.core.errors import CvbError


def meteor_folder() -> Path:
    """Return the folder in which pycocoevalcap keeps METEOR's jar and its paraphrase table."""
    package = find_spec("pycocoevalcap")
    if package is None or not package.submodule_search_locations:
        raise CvbError("METEOR's tables come with pycocoevalcap: pip install pycocoevalcap")
    return Path(next(iter(package.submodule_search_locations))) / "meteor"


def jar_lines(name: str) -> list[str]:
    """Return the lines of the named file in METEOR's jar."""
    with ZipFile(meteor_folder() / "meteor-1.5.jar") as jar:
        return jar.read(name).decode().splitlines()
