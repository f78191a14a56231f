"""Which questions or episodes a `--limit` takes. The choice is fixed, so every tool and every run gets the same."""

import hashlib
from collections.abc import Sequence


def in_drawing_order(ids: Sequence[str], rows: Sequence[int]) -> list[int]:
    """Return one task's `rows`, which are positions in `ids`, in the order in which a limit takes them."""

    def hash_of(row: int) -> bytes:
        salted_id = repr(("limit", ids[row]))
        return hashlib.sha256(salted_id.encode()).digest()[:4]

    return sorted(rows, key=hash_of)


def limited_rows(ids: Sequence[str], tasks: Sequence[str], order: Sequence[str], limit: int) -> list[int]:
    """Return the positions of `limit` questions, in ascending order.

    `ids` and `tasks` hold each question's id and task. The tasks of `order` take turns to give a question.
    """
    turns_and_rows: list[tuple[int, int]] = []
    for task in order:
        rows = [row for row, row_task in enumerate(tasks) if row_task == task]
        turns_and_rows.extend(enumerate(in_drawing_order(ids, rows)))
    turns_and_rows.sort(key=lambda pair: pair[0])  # within a turn, the tasks stay in their order
    return sorted(row for _, row in turns_and_rows[:limit])


def limited_episodes(numbers: Sequence[int], limit: int) -> list[int]:
    """Return `limit` of the episodes' numbers, evenly spread."""
    limit = min(limit, len(numbers))
    return [numbers[step * len(numbers) // limit] for step in range(limit)]
