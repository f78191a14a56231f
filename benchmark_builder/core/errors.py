"""The one error that users see, and the wording its messages share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice


class CvbError(Exception):
    """A fault in the input or the environment. The message names the place and the remedy."""


def a_few(items: Collection[object], limit: int = 5) -> str:
    """Return the first `limit` items as text for a message, as in "a, b, c and 7 more"."""
    shown = ", ".join(str(item) for item in islice(items, limit))
    if len(items) <= limit:
        return shown
    return f"{shown} and {len(items) - limit:,} more"


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 task" or "2,000 tasks"."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def unknown(what: str, name: str, known: Iterable[str]) -> CvbError:
    """Return the error for a `name` that is not among the `known` names. It suggests the closest, or lists them."""
    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {a_few(choices, 30)}."
    return CvbError(f"Unknown {what} {name!r}. {remedy}")
