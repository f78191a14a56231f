"""Asks many questions in parallel, keeps each reply, and stops when the requests keep failing."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from multiprocessing.pool import ThreadPool

from benchmark_builder import CvbError
from benchmark_builder.core.console import progress
from benchmark_builder.core.errors import counted
from reference_models.models.served.replies import Failure, Reply, ReplyFile
from reference_models.models.served.server import Server

_FAILURES_IN_A_ROW = 8  # after which no more requests are sent
_MOST_CAUSES = 3  # in one message


def ask_all(
    ask: Callable[[int], Reply | Failure], count: int, file: ReplyFile, server: Server
) -> tuple[dict[int, Reply], dict[int, Failure]]:
    """Call `ask` for each number below `count` that has no reply in the file. Return all replies, and the failures.

    The numbers that are in neither result were not asked, because too many requests had failed.
    """
    replies = file.read()
    failures: dict[int, Failure] = {}
    waiting = [number for number in range(count) if number not in replies]
    lock = threading.Lock()
    stop = threading.Event()
    most_in_a_row = max(_FAILURES_IN_A_ROW, server.skip_failed + 1)
    failures_in_a_row = 0

    def ask_and_keep(number: int) -> None:
        nonlocal failures_in_a_row
        if stop.is_set():
            return
        result = ask(number)
        with lock:
            if isinstance(result, Reply):
                file.add(number, result)
                replies[number] = result
                failures_in_a_row = 0
            else:
                failures[number] = result
                failures_in_a_row += 1
                if result.is_general or failures_in_a_row >= most_in_a_row:
                    stop.set()

    # Unlike an executor, this pool does not wait for its threads when it is left, so Ctrl-C ends the command at once.
    with ThreadPool(server.parallel) as pool:
        try:
            finished = pool.imap_unordered(ask_and_keep, waiting)
            for _ in progress("Asking", " questions", finished, total=count, initial=count - len(waiting)):
                pass
        finally:
            stop.set()
    return replies, failures


def require_enough_replies(
    replies: Mapping[int, Reply], failures: Mapping[int, Failure], question_ids: list[str], server: Server
) -> None:
    """Raise a `CvbError` with the causes, unless every question has a reply or `--skip-failed` covers the rest."""
    unasked = len(question_ids) - len(replies) - len(failures)
    is_general = any(failure.is_general for failure in failures.values())
    may_skip = bool(replies) and not is_general
    if not failures or (may_skip and not unasked and len(failures) <= server.skip_failed):
        return
    summary = f"{counted(len(failures), 'request')} to {server.url} failed"
    if unasked:
        summary += f", so cvb did not send the other {unasked:,}"
    lines = [f"{summary}. A failed request is not a wrong answer, so there is no score."]
    lines += describe_failures(failures, question_ids)
    if replies:
        lines.append(f"{len(replies):,} of {len(question_ids):,} replies are kept. Run the command again for the rest.")
    if may_skip:
        number = "N" if unasked else len(failures)
        lines.append(
            f"If these questions fail every time, --skip-failed {number} leaves up to so many out of the score."
        )
    raise CvbError("\n".join(lines))


def describe_failures(failures: Mapping[int, Failure], question_ids: list[str]) -> list[str]:
    """Return a line for each of the most frequent failures, with its count, its first question and its remedy."""
    lines = []
    counts = Counter(failures.values())
    for failure, count in counts.most_common(_MOST_CAUSES):
        first = min(number for number, other in failures.items() if other == failure)
        lines.append(f"- {counted(count, 'time')}, first at {question_ids[first]}: {failure.cause}. {failure.remedy}")
    if len(counts) > _MOST_CAUSES:
        lines.append(f"- {counted(len(counts) - _MOST_CAUSES, 'other cause')}.")
    return lines
