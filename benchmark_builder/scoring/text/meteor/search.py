"""The jar's beam search for an alignment: one step per word of the reference."""

from typing import NamedTuple

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.meteor.matching import EXACT, Candidate

_BEAM = 40

# A path's cost is one number, so that more gain, then fewer chunks, then less distance comes first.
_CHUNK, _GAIN = 1 << 36, 1 << 49
_NONE = -1
# A path is a row. END is where its last match ended in the hypothesis, if that chunk is still open. NEXT is the first
# reference word that it has not passed. PARENT and MATCH are its last step.
_COST, _END, _NEXT, _PARENT, _MATCH = range(5)


class Workspace(NamedTuple):
    paths: Array  # (reference words + 1, beam, 5); each step's paths in rank order
    used: Array  # (2, beam, blocks); the hypothesis words that the paths of this step and the next have taken, as bits
    cover: Array  # (2, words); how many candidates cover each word of either side
    first: Array  # by reference word, the first candidate that starts there


@compiled
def workspace(longest: int) -> Workspace:
    return Workspace(
        np.empty((longest + 1, _BEAM, 5), np.int64),
        np.empty((2, _BEAM, longest // 63 + 1), np.int64),
        np.empty((2, longest), np.int64),
        np.empty(longest, np.int64),
    )


@compiled
def align(candidates: list[Candidate], own_length: int, their_length: int, space: Workspace) -> tuple[Array, int]:
    """For each reference word the candidate that the best path takes there, or -1; and its number of chunks."""
    paths, used, cover, first = space
    cover[0, :own_length], cover[1, :their_length], first[:their_length] = 0, 0, _NONE
    following = np.empty(len(candidates), np.int64)  # the next candidate that starts at the same reference word
    for number in range(len(candidates) - 1, -1, -1):
        spans = candidates[number][1]
        following[number], first[spans[1][0]] = first[spans[1][0]], number
        for side, (start, length) in enumerate(spans):
            for word in range(start, start + length):
                cover[side, word] += 1

    blocks = own_length // 63 + 1
    used[0, 0, :blocks] = 0
    width = _offer(paths, 0, 0, 0, _NONE, 0, _NONE, _NONE)
    for step in range(their_length):
        now, later, size = step % 2, 1 - step % 2, 0
        fixed = first[step] != _NONE and _alone(candidates[first[step]], cover)
        for rank in range(width):
            cost, end, next_word = paths[step, rank, _COST], paths[step, rank, _END], paths[step, rank, _NEXT]
            if step < next_word:
                size = _offer(paths, step + 1, size, cost, end, next_word, rank, _NONE)
                continue
            number = first[step]
            while number != _NONE:
                matcher, ((start, length), (_, their_span)) = candidates[number]
                if _free(used, now, rank, start, length):
                    # Quirk: the gain is rounded down, so an inexact match of one word gains nothing.
                    gain = 2 if matcher == EXACT else length // 2 + their_span // 2
                    gap = abs(start - step)
                    child = (
                        cost - gain * _GAIN + (_CHUNK if end != _NONE and end != start else 0) + (gap if fixed else 0)
                    )
                    size = _offer(paths, step + 1, size, child, start + length, step + their_span, rank, number)
                    cost += gap  # Quirk: the distance goes to the parent, and so to the later children.
                number = following[number]
            if not fixed:
                size = _offer(paths, step + 1, size, _closed(cost, end), _NONE, step + 1, rank, _NONE)
        width = size
        for rank in range(width):
            for block in range(blocks):
                used[later, rank, block] = used[now, paths[step + 1, rank, _PARENT], block]
            if paths[step + 1, rank, _MATCH] != _NONE:
                start, length = candidates[paths[step + 1, rank, _MATCH]][1][0]
                for word in range(start, start + length):
                    used[later, rank, word // 63] |= 1 << (word % 63)
    return _best(paths, their_length, width)


@compiled
def _best(paths: Array, steps: int, width: int) -> tuple[Array, int]:
    costs = np.array([_closed(paths[steps, rank, _COST], paths[steps, rank, _END]) for rank in range(width)])
    best = costs.argmin()
    taken = np.empty(steps, np.int64)
    for step in range(steps, 0, -1):
        taken[step - 1], best = paths[step, best, _MATCH], paths[step, best, _PARENT]
    return taken, costs.min() % _GAIN // _CHUNK


@compiled
def _offer(paths: Array, step: int, size: int, cost: int, end: int, next_word: int, parent: int, match: int) -> int:
    """Put a path into a step's beam, behind its equals, and return the beam's new size."""
    place = size
    while place > 0 and paths[step, place - 1, _COST] > cost:
        if place < _BEAM:
            for field in range(5):
                paths[step, place, field] = paths[step, place - 1, field]
        place -= 1
    if place < _BEAM:
        for field, number in enumerate((cost, end, next_word, parent, match)):
            paths[step, place, field] = number
    return min(size + 1, _BEAM)


@compiled
def _alone(candidate: Candidate, cover: Array) -> bool:
    """A candidate that shares no word with another is taken by every path."""
    for side, (start, length) in enumerate(candidate[1]):
        for word in range(start, start + length):
            if cover[side, word] > 1:
                return False
    return True


@compiled
def _free(used: Array, now: int, rank: int, start: int, length: int) -> bool:
    taken = 0
    for word in range(start, start + length):
        taken |= used[now, rank, word // 63] >> (word % 63) & 1
    return not taken


@compiled
def _closed(cost: int, end: int) -> int:
    return cost if end == _NONE else cost + _CHUNK
