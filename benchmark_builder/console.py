"""Progress and warnings, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("benchmark_builder")


def progress(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that shows only once the work has proved slow, and writes seldom to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, desc=label, unit=unit, delay=1, mininterval=interval, leave=False, **options)
