"""The folders in which cvb keeps manifests, runs, downloads and caches."""

import os
from pathlib import Path

import platformdirs

MANIFESTS = Path("manifests")
RUNS = Path("runs")
RUN_FILE = "run.json"  # in a run's folder

PathLike = str | os.PathLike[str]


def data_folder() -> Path:
    """Return the folder for downloaded sources: `CVB_DATA`, or the user's data folder."""
    return Path(os.environ.get("CVB_DATA") or platformdirs.user_data_dir("cvb")).expanduser()


def cache_folder() -> Path:
    """Return the folder for what can be computed again: `CVB_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("CVB_CACHE") or platformdirs.user_cache_dir("cvb")).expanduser()
