"""Progress and warnings, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("benchmark_builder")


class _Lines(tqdm):
    """For a log file: whole lines, with no carriage returns and nothing to wipe at the end."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)


def progress(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that shows only once the work has proved slow, and writes seldom to a log file."""
    options = {"desc": label, "unit": unit, "delay": 1, "leave": False} | options
    if sys.stderr.isatty():
        return tqdm(items, **options)
    line = "{desc}: {n_fmt} of {total_fmt}, {remaining} left"
    return _Lines(items, **options | {"delay": 20, "mininterval": 20, "maxinterval": 120, "bar_format": line})
