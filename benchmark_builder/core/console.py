"""Progress and warnings, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("benchmark_builder")


class _LogFileProgress(tqdm):
    """A progress bar for a log file: it prints whole lines, with no carriage returns."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)


def progress(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a tqdm bar over `items`, on standard error.

    On a terminal the bar appears after 1 s. In a log file it appears as a line every 20 s or more.
    """
    options = {"desc": label, "unit": unit, "delay": 1, "leave": False} | options
    if sys.stderr.isatty():
        return tqdm(items, **options)
    line = "{desc}: {n_fmt} of {total_fmt}, {remaining} left"
    options |= {"delay": 20, "mininterval": 20, "maxinterval": 120, "bar_format": line}
    return _LogFileProgress(items, **options)
