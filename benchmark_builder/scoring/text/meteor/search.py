"""The jar's beam search for an alignment: one step per word of the reference."""

from typing import NamedTuple

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.meteor.matching import EXACT, Candidate

_BEAM = 40

# A path's cost is one number, so that more gain, then fewer chunks, then less distance comes first.
_CHUNK = 1 << 36
_GAIN = 1 << 49
_NONE = -1
# A path is a row. END is where its last match ended in the hypothesis, if that chunk is still open. NEXT is the first
# reference word that it has not passed. PARENT and MATCH are its last step.
_COST, _END, _NEXT, _PARENT, _MATCH = range(5)


class Workspace(NamedTuple):
    """A workspace holds the arrays that `align` uses again for each pair of sentences."""

    paths: Array  # (reference words + 1, beam, 5); each step's paths in rank order
    used: Array  # (2, beam, blocks); the hypothesis words that the paths of this step and the next have taken, as bits
    cover: Array  # (2, words); how many candidates cover each word of either side
    first: Array  # by reference word, the first candidate that starts there


@compiled
def workspace(longest: int) -> Workspace:
    """Return a workspace for sentences of up to `longest` words."""
    return Workspace(
        np.empty((longest + 1, _BEAM, 5), np.int64),
        np.empty((2, _BEAM, longest // 63 + 1), np.int64),
        np.empty((2, longest), np.int64),
        np.empty(longest, np.int64),
    )


@compiled
def align(
    candidates: list[Candidate], hypothesis_length: int, reference_length: int, space: Workspace
) -> tuple[Array, int]:
    """Return the best path's candidate at each reference word, or -1 where it has none, and its number of chunks."""
    paths, used, cover, first = space
    cover[0, :hypothesis_length] = 0
    cover[1, :reference_length] = 0
    first[:reference_length] = _NONE
    following = np.empty(len(candidates), np.int64)  # the next candidate that starts at the same reference word
    for number in range(len(candidates) - 1, -1, -1):
        spans = candidates[number][1]
        reference_start = spans[1][0]
        following[number] = first[reference_start]
        first[reference_start] = number
        for side, (start, length) in enumerate(spans):
            for word in range(start, start + length):
                cover[side, word] += 1

    blocks = hypothesis_length // 63 + 1
    used[0, 0, :blocks] = 0
    width = _offer(paths, 0, 0, 0, _NONE, 0, _NONE, _NONE)
    for step in range(reference_length):
        now = step % 2
        later = 1 - now
        size = 0
        is_fixed = first[step] != _NONE and _alone(candidates[first[step]], cover)
        for rank in range(width):
            cost = paths[step, rank, _COST]
            end = paths[step, rank, _END]
            next_word = paths[step, rank, _NEXT]
            if step < next_word:
                size = _offer(paths, step + 1, size, cost, end, next_word, rank, _NONE)
                continue
            number = first[step]
            while number != _NONE:
                matcher, ((start, length), (_, reference_span)) = candidates[number]
                if _free(used, now, rank, start, length):
                    # Quirk: the gain is rounded down, so an inexact match of one word gains nothing.
                    gain = 2 if matcher == EXACT else length // 2 + reference_span // 2
                    gap = abs(start - step)
                    child_cost = cost - gain * _GAIN
                    if end != _NONE and end != start:
                        child_cost += _CHUNK
                    if is_fixed:
                        child_cost += gap
                    size = _offer(
                        paths, step + 1, size, child_cost, start + length, step + reference_span, rank, number
                    )
                    cost += gap  # Quirk: the distance goes to the parent, and so to the later children.
                number = following[number]
            if not is_fixed:
                size = _offer(paths, step + 1, size, _closed(cost, end), _NONE, step + 1, rank, _NONE)
        width = size
        for rank in range(width):
            for block in range(blocks):
                used[later, rank, block] = used[now, paths[step + 1, rank, _PARENT], block]
            if paths[step + 1, rank, _MATCH] != _NONE:
                start, length = candidates[paths[step + 1, rank, _MATCH]][1][0]
                for word in range(start, start + length):
                    used[later, rank, word // 63] |= 1 << (word % 63)
    return _best(paths, reference_length, width)


@compiled
def _best(paths: Array, steps: int, width: int) -> tuple[Array, int]:
    """Return the candidate that the cheapest finished path takes at each step, and that path's number of chunks."""
    costs = np.array([_closed(paths[steps, rank, _COST], paths[steps, rank, _END]) for rank in range(width)])
    best = costs.argmin()
    taken = np.empty(steps, np.int64)
    for step in range(steps, 0, -1):
        taken[step - 1] = paths[step, best, _MATCH]
        best = paths[step, best, _PARENT]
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
    """Return whether the candidate shares no word with another. Every path takes such a candidate."""
    for side, (start, length) in enumerate(candidate[1]):
        for word in range(start, start + length):
            if cover[side, word] > 1:
                return False
    return True


@compiled
def _free(used: Array, now: int, rank: int, start: int, length: int) -> bool:
    """Return whether the path of this rank has taken none of the `length` hypothesis words from `start` on."""
    taken = 0
    for word in range(start, start + length):
        taken |= used[now, rank, word // 63] >> (word % 63) & 1
    return not taken


@compiled
def _closed(cost: int, end: int) -> int:
    """Return a path's cost once its open chunk, if it has one, is closed."""
    return cost if end == _NONE else cost + _CHUNK
