"""Where cvb keeps things."""

import os
from pathlib import Path

import platformdirs

MANIFESTS = Path("manifests")

PathLike = str | os.PathLike[str]


def data_folder() -> Path:
    """Downloaded sources."""
    return Path(os.environ.get("CVB_DATA") or platformdirs.user_data_dir("cvb")).expanduser()


def cache_folder() -> Path:
    """Whatever can be computed again."""
    return Path(os.environ.get("CVB_CACHE") or platformdirs.user_cache_dir("cvb")).expanduser()
