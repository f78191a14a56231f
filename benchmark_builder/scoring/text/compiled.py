"""Compiles the inner loops, and keeps the machine code in cvb's cache rather than beside the source."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.folders import cache_folder

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]

_CHUNK = 20_000
# Numba notices a change to a function's own file, but not to those it calls into.
_SOURCE_FILES = sorted(Path(__file__).parent.rglob("*.py"))
_CODE = hashlib.sha256(b"".join(file.read_bytes() for file in _SOURCE_FILES)).hexdigest()[:12]


def compiled(function: F) -> F:
    """Return the function as Numba compiles it. It releases the GIL, and its machine code is kept in cvb's cache."""
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder() / "compiled" / _CODE)
    try:
        return numba.njit(cache=True, nogil=True)(function)
    finally:
        numba.config.CACHE_DIR = users_choice


def in_chunks(work: Callable[[slice], Array], size: int) -> Array:
    """Run `work` on each chunk of `range(size)`, on all cores, and return the rows of all chunks in order."""
    chunks = [slice(start, start + _CHUNK) for start in range(0, size, _CHUNK)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(work, chunks)))
