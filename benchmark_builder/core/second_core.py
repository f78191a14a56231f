"""One helper process, for large work that holds Python's interpreter lock. It starts on demand and ends when idle."""

import gc
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TypeVar

import loky

from benchmark_builder.core.errors import CvbError

T = TypeVar("T")
R = TypeVar("R")

_IDLE = 3  # seconds
_QUEUED = 2  # items that the helper has at a time, so that it never waits for the next
_WAITING = 6  # results that may wait for an earlier one


def shared_map(work: Callable[[T], R], items: Iterable[T], is_large: bool) -> Iterator[R]:
    """As `map`. If the work `is_large`, the helper takes the items that it has time for, so all must pickle."""
    if not is_large or loky.cpu_count() < 2:
        yield from map(work, items)
        return
    coming: deque[Future[R]] = deque()
    try:
        for item in items:
            is_busy = sum(not one.done() for one in coming) >= _QUEUED
            coming.append(Future() if is_busy else _helper().submit(work, item))
            if is_busy:
                coming[-1].set_result(work(item))
            while coming and (coming[0].done() or len(coming) > _WAITING):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    except BrokenExecutor as error:
        raise CvbError(
            "cvb's second process was killed, perhaps for want of memory. Set LOKY_MAX_CPU_COUNT=1 to work without it."
        ) from error


def _helper() -> Executor:
    helper: Executor = loky.get_reusable_executor(1, timeout=_IDLE, initializer=_prepare)
    return helper


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process answers it
    gc.set_threshold(200_000)
