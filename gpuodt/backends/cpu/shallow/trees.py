"""From a sweep's optima to whole trees, by the tie rule.

The sweep gives the root's test, and what each of its sides has to cost. Below the root, tests are
tried by falling Gini gain until one costs that much.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from gpuodt.backends.cpu.shallow.samples import (
    LANES,
    Packed,
    Room,
    Sample,
    purity,
    sample_of,
    stumps,
    survey,
)
from gpuodt.backends.cpu.simd import load, no_unrolling, offset, pointer, store, zeros
from gpuodt.backends.cpu.target import entry, inner
from gpuodt.backends.protocol import ILLEGAL
from gpuodt.backends.shallow.protocol import DEPTH, ERROR, LEAVES, NODES, SPLIT, SPLITS, Trees

_NEVER = 1 << 62
# What a node that waits is allowed, what it has to cost, and its test's place if that is known.
_DEPTH, _LEAVES, _COST, _PLACE = range(4)


@inner
def _share(sides: Any, depth: int, leaves: int, split: int) -> tuple[int, int]:
    """The least cost of a split, and the first share of the leaves for "no" that gives it.

    `sides` is [answer, 4]: the costs with at most 1, 2, ... leaves.
    """
    no_unrolling()
    half, leaves = 1 << depth - 1, min(leaves, 1 << depth)
    best, first = int64(_NEVER), int64(0)
    for share in range(max(1, leaves - half), min(leaves - 1, half) + 1):
        cost = sides[share - 1] + sides[4 + leaves - share - 1] + split
        if cost < best:
            best, first = cost, share
    return best, first


@inner
def _read_sides(errors: Any, number: int, place: int, limits: Any, sides: Any) -> None:
    """Those of a test of the root, from the sweep. Without sizes, only 4 leaves are asked for."""
    no_unrolling()
    _, n_sizes, _, _, _, width = errors.shape
    for answer in range(2):
        cell, best = offset(pointer(errors), (4 * number * n_sizes + 2 + answer) * width), _NEVER
        for size in range(4):
            found = cell[4 * min(size, n_sizes - 1) * width + place]
            best = min(best, found * limits[ERROR] + size * limits[SPLIT])
            sides[4 * answer + size] = best


@inner
def _narrow(sample: Sample, cover: Any, column: int, answer: int, into: Any) -> None:
    no_unrolling()
    for word in range(sample.n_words):
        into[word] = cover[word] & (sample.words[word * sample.width + column] ^ (answer - 1))


@inner
def _try(sample: Sample, room: Room, cover: Any, column: int, limits: Any, sides: Any) -> None:
    """Cost both sides of a test as leaves and as stumps. The cover's counts are in `room`."""
    no_unrolling()
    size, counts = sample.n_classes * sample.width, pointer(room.counts)
    no, yes = offset(counts, size), offset(counts, 2 * size)
    side = offset(pointer(room.covers), SPLITS * room.covers.shape[1])
    _narrow(sample, cover, column, int64(1), side)
    survey(sample, side, yes)
    for at in range(0, size, LANES):
        store(no, at, load(counts, at, zeros(no, LANES)) - load(yes, at, zeros(no, LANES)))
    errors = pointer(room.errors)
    for answer in range(2):
        stump = stumps(sample, yes if answer else no, errors) * limits[ERROR] + limits[SPLIT]
        sides[4 * answer] = errors[0] * limits[ERROR]
        sides[4 * answer + 1] = min(sides[4 * answer], stump)


@inner
def _choose(
    sample: Sample, room: Room, cover: Any, node: Any, limits: Any, ranked: Any, sides: Any
) -> int:
    """The column of a node's test, or 0 for a leaf. Sets its depth and the costs of its `sides`."""
    no_unrolling()
    counts, errors, scores = pointer(room.counts), pointer(room.errors), pointer(room.scores)
    survey(sample, cover, counts)
    stump = stumps(sample, counts, errors)
    if node[_LEAVES] == 1 or errors[0] * limits[ERROR] <= node[_COST]:
        return 0
    is_stump = stump * limits[ERROR] + limits[SPLIT] <= node[_COST]
    if is_stump:
        node[_DEPTH], sides[0], sides[4] = 1, 0, 0
    elif node[_DEPTH] == 3:
        return int64(ranked[node[_PLACE]])
    for column in range(1, sample.width):
        is_open = errors[column] == stump if is_stump else errors[column] < ILLEGAL
        if node[_PLACE] and not is_stump:
            is_open = column == ranked[node[_PLACE]]
        scores[column] = purity(sample, counts, column) if is_open else -1.0
    while True:
        first, highest = int64(0), -0.5
        for column in range(1, sample.width):
            if scores[column] > highest:
                first, highest = column, scores[column]
        if is_stump or not first:
            return first
        _try(sample, room, cover, first, limits, sides)
        if _share(sides, node[_DEPTH], node[_LEAVES], limits[SPLIT])[0] <= node[_COST]:
            return first
        scores[first] = -1.0


@entry
def pick(
    numbers: Any,  # [fits]: their samples
    every_limit: Any,
    min_leaf: int,
    packed: Packed,
    errors: Any,  # with `top`, the sweep's `Subtrees`
    top: Any,
    room: Room,
    scratch: Any,  # [4 * SPLITS + 8]
    out: Trees,
) -> None:
    no_unrolling()
    nodes, sides = pointer(scratch), offset(pointer(scratch), 4 * SPLITS)
    counts, covers, stride = pointer(room.counts), pointer(room.covers), room.covers.shape[1]
    for fit in range(len(numbers)):
        number, limits = numbers[fit], offset(pointer(every_limit), 4 * fit)
        sample = sample_of(packed, room, number, min_leaf)
        n_classes, width = sample.n_classes, sample.width
        error, split, leaves = limits[ERROR], limits[SPLIT], limits[LEAVES]
        for word in range(sample.n_words):
            covers[word] = sample.words[word * width]
        survey(sample, covers, counts)
        stump = stumps(sample, counts, pointer(room.errors))
        cost, depth, place = pointer(room.errors)[0] * error, int64(0), int64(0)
        if limits[DEPTH] and stump * error + split < cost:
            cost, depth = stump * error + split, 1
        for size in range(2, min(leaves, 4) if limits[DEPTH] > 1 else 0):
            at = min(size, top.shape[1] - 1)
            found, first = errors[number, at, 1, 1, 0, 0] * error + size * split, top[number, at]
            if found < cost or (found == cost and depth == 2 and first < place):
                cost, depth, place = found, 2, first
        for first in range(1, packed.n_ranked[number] if limits[DEPTH] == 3 else 0):
            _read_sides(errors, number, first, limits, sides)
            found = _share(sides, limits[DEPTH], leaves, split)[0]
            if found < cost:
                cost, depth, place = found, 3, first
        if depth == 3:
            _read_sides(errors, number, place, limits, sides)
        out.cost[fit], out.n_tests[fit] = cost, packed.n_distinct[number]

        by_node = offset(pointer(out.counts), fit * NODES * n_classes)
        for label in range(n_classes):
            by_node[label] = counts[label * width]
        for at in range(4 * SPLITS):
            nodes[at] = 0
        nodes[_DEPTH], nodes[_LEAVES], nodes[_COST], nodes[_PLACE] = depth, leaves, cost, place
        ranked = offset(pointer(packed.ranked), number * width)
        for at in range(SPLITS):
            node, cover = offset(nodes, 4 * at), offset(covers, at * stride)
            if not node[_DEPTH]:
                continue
            column = _choose(sample, room, cover, node, limits, ranked, sides)
            if not column:
                continue
            out.tests[fit, at] = column - 1
            for label in range(n_classes):
                passing = counts[label * width + column]
                by_node[(2 * at + 1) * n_classes + label] = counts[label * width] - passing
                by_node[(2 * at + 2) * n_classes + label] = passing
            share = _share(sides, node[_DEPTH], node[_LEAVES], split)[1]
            for answer in range(2 if node[_DEPTH] > 1 else 0):
                child = offset(nodes, 4 * (2 * at + 1 + answer))
                allowed = min(node[_LEAVES], 1 << node[_DEPTH]) - share if answer else share
                child[_DEPTH], child[_LEAVES] = min(node[_DEPTH], allowed) - 1, allowed
                child[_COST] = sides[4 * answer + allowed - 1]
                into = offset(covers, (2 * at + 1 + answer) * stride)
                _narrow(sample, cover, column, answer, into)
