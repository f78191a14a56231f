"""Progress and warnings, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("benchmark_builder")


def progress(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that shows only once the work has proved slow, and writes seldom to a log file."""
    if not sys.stderr.isatty():
        lines = "{desc}: {n_fmt} of {total_fmt}, {remaining} left\n"
        options |= {"delay": 20, "mininterval": 20, "maxinterval": 120, "bar_format": lines}
    return tqdm(items, **{"desc": label, "unit": unit, "delay": 1, "leave": False} | options)
