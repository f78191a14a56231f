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
    """Yield `work(item)` for each item, in order, as `map` does.

    If the work `is_large`, the helper process takes the items that it has time for. So `work`, the items and the
    results must all pickle.
    """
    if not is_large or loky.cpu_count() < 2:
        yield from map(work, items)
        return
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            unfinished = sum(not future.done() for future in futures)
            if unfinished >= _QUEUED:
                futures.append(_finished_future(work(item)))
            else:
                futures.append(_helper().submit(work, item))
            while futures and (futures[0].done() or len(futures) > _WAITING):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    except BrokenExecutor as error:
        raise CvbError(
            "cvb's second process was killed, perhaps for want of memory. Set LOKY_MAX_CPU_COUNT=1 to work without it."
        ) from error


def _finished_future(result: R) -> Future[R]:
    future: Future[R] = Future()
    future.set_result(result)
    return future


def _helper() -> Executor:
    helper: Executor = loky.get_reusable_executor(1, timeout=_IDLE, initializer=_prepare)
    return helper


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    gc.set_threshold(200_000)
