"""Over every threshold: the fewest errors of each size within two or three levels, in one search.

It probes cuts and drops intervals as `cpu/cuts/roots.py` does, but an interval has a bound for each
number of leaves, and lives while it may improve any of them. So a frontier costs little more than
its largest tree. Errors are counted, and a cut's *key* orders it by axis and then by place.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, intp

from gpuodt.backends.cpu.cuts.roots import (
    ABOVE,
    AXIS,
    BELOW,
    NEXT,
    YES,
    _gather,
    _mark,
    _nearest_cut,
    _place_probes,
)
from gpuodt.backends.cpu.cuts.stumps import (
    EXACT,
    LEAF,
    MIN_LEAF,
    PROBES,
    RELAXED,
    Classes,
    Data,
    Work,
    best_stumps,
)
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner
from gpuodt.backends.protocol import ILLEGAL

# An interval of the last two levels begins as one of `roots`. Bounds on its two sides follow, each
# as a leaf and as a stump. In `taken`, the field YES holds the interval's number.
_NO_LEAF, _NO_STUMP, _YES_LEAF, _YES_STUMP = range(3, 7)
INNER_FIELDS = 7
# One of the top level has [answer, leaves] bounds from below, and then the same from above.
_LOWER, _UPPER, OUTER_FIELDS = 3, 11, 19
# The rows of `Sizes.best`, which is by number of leaves.
ERRORS, KEY, FLOOR = range(3)


class Sizes(NamedTuple):
    """A cover, and a thread's room to solve it."""

    itemsets: Any  # [1, literals]; at depth 3 there is one, for the kernel to set
    axes: Any  # of the literals
    min_leaf: int
    # [2, 3, 9]: for two levels and for three. A size is sought below its ERRORS, so one that is not
    # wanted has 0 there. It gets the KEY of the first cut that heads such a tree, or else -1.
    best: Any
    inner: Any  # [intervals, INNER_FIELDS]
    outer: Any  # [intervals, OUTER_FIELDS]
    taken: Any  # [PROBES, FIELDS]
    probes: Any  # the same
    allowance: Any  # [1]: the cells that it may still walk


@inline
def _cutoff(best: Any, leaves: int, key: int) -> int:
    """A tree is of use below this, if its cut is no earlier than `key`."""
    return best[9 * ERRORS + leaves] + (key < best[9 * KEY + leaves])


@inline
def _offer(best: Any, leaves: int, errors: int, key: int) -> None:
    if errors < _cutoff(best, leaves, key):
        best[9 * ERRORS + leaves], best[9 * KEY + leaves] = errors, key


@inner
def _add(ring: Any, end: int, old: Any, size: int, below: int, above: int) -> int:
    """Copy an interval to the end of the list with other ends. It stays if it is not empty."""
    no_unrolling()
    new = offset(ring, end * size)
    for field in range(size):
        new[field] = old[field]
    new[BELOW], new[ABOVE] = below, above
    return end + (above - below > 1)


@inner
def _two_levels(
    data: Data, classes: Classes, job: Sizes, work: Work, min_leaf: int, ties: bool
) -> None:
    """Fill in `job.best[0]`. A size ends at its FLOOR. With `ties`, keys are of the first cuts."""
    no_unrolling()
    size, best, ring = _gather(data, job, intp(0), work), pointer(job.best), pointer(job.inner)
    lanes, taken, probes, fields = work.lanes, job.taken, job.probes, intp(INNER_FIELDS)
    n_axes, n_rows = data.order.shape
    # With no probe, the last lanes hold the whole cover.
    _mark(work, size, probes, intp(0))
    best_stumps(data, classes, None, work, size, min_leaf)
    job.allowance[0] -= n_axes * n_rows
    best[1], best[2] = lanes[LEAF, PROBES], lanes[EXACT, PROBES]
    for leaves in range(3, 5):
        best[leaves], best[9 * KEY + leaves] = min(best[leaves], best[2]), -1

    begin = end = intp(0)
    for axis in range(n_axes):
        new = offset(ring, end * fields)
        for field in range(fields):
            new[field] = 0
        new[AXIS] = axis
        end = _add(ring, end, new, fields, min_leaf - 1, min(size - min_leaf, work.ends[axis]) + 1)
    while True:
        n_taken = intp(0)
        while begin < end and n_taken < PROBES:
            old, begin = offset(ring, begin * fields), begin + 1
            axis, below, above = old[AXIS], old[BELOW], old[ABOVE]
            key = axis * n_rows + below + 1 if ties else n_axes * n_rows
            three = min(old[_NO_LEAF] + old[_YES_STUMP], old[_NO_STUMP] + old[_YES_LEAF])
            lives = max(three, best[9 * FLOOR + 3]) < _cutoff(best, 3, key)
            four = max(old[_NO_STUMP] + old[_YES_STUMP], best[9 * FLOOR + 4])
            if (lives or four < _cutoff(best, 4, key)) and _nearest_cut(
                work, axis, below, above, below
            ):
                taken[n_taken, AXIS], taken[n_taken, YES] = axis, begin - 1
                taken[n_taken, BELOW], taken[n_taken, ABOVE] = below, above
                n_taken += 1
        if not n_taken:
            return
        count = _place_probes(work, taken, n_taken, probes)
        for lane in range(count):
            below, place, above = probes[lane, BELOW], probes[lane, ABOVE], probes[lane, NEXT]
            lanes[MIN_LEAF, lane] = max(1, min_leaf - (above - place - 1))
            lanes[MIN_LEAF, PROBES + lane] = max(1, min_leaf - (place - below - 1))
        _mark(work, size, probes, count)
        best_stumps(data, classes, None, work, size, min_leaf)
        job.allowance[0] -= n_axes * size

        for lane in range(count):
            no, place = PROBES + lane, probes[lane, ABOVE]
            key = probes[lane, AXIS] * n_rows + place
            three = min(lanes[LEAF, no] + lanes[EXACT, lane], lanes[EXACT, no] + lanes[LEAF, lane])
            _offer(best, 3, three, key)
            _offer(best, 4, lanes[EXACT, no] + lanes[EXACT, lane], key)
            # The probe closes the interval below it, and what is left of the old one begins here.
            old, new = offset(ring, probes[lane, YES] * fields), offset(ring, end * fields)
            end = _add(ring, end, old, fields, probes[lane, BELOW], place)
            new[_NO_LEAF], new[_NO_STUMP] = lanes[LEAF, no], max(old[_NO_STUMP], lanes[RELAXED, no])
            old[_YES_LEAF] = lanes[LEAF, lane]
            # A relaxed stump bounds only as far as the next probe.
            yes = max(old[_YES_STUMP], lanes[RELAXED, lane])
            if lane and probes[lane - 1, YES] == probes[lane, YES]:
                new[_YES_STUMP] = max(old[_YES_STUMP], lanes[RELAXED, lane - 1])
            if lane + 1 == count or probes[lane + 1, YES] != probes[lane, YES]:
                old[_YES_STUMP] = yes
                end = _add(ring, end, old, fields, place, probes[lane, NEXT])


@inner
def _needed(best: Any, lower: Any, answer: int, leaves: int, key: int) -> int:
    """A side with so many leaves is of use only below this, beside its sibling's `lower` bounds."""
    no_unrolling()
    most = int64(0)
    for others in range(max(1, 4 - leaves), 5):
        most = max(most, _cutoff(best, leaves + others, key) - lower[4 * (1 - answer) + others - 1])
    return most


@inner
def _first_cut(order: Any, below: int, above: int, aim: int) -> int:
    """As `_nearest_cut`, along an axis of the whole table."""
    no_unrolling()
    for distance in range(above - below):
        for place in (aim + distance, aim - distance):
            if below < place < above and order[place] & 1:
                return place
    return 0


@entry
def best_sizes(data: Data, classes: Classes, job: Sizes, work: Work, depth: int, stop: Any) -> None:
    """Fill in `job.best[depth - 2]`, unless it is stopped or its allowance falls below 0."""
    no_unrolling()
    min_leaf, (n_axes, n_rows), fields = job.min_leaf, data.order.shape, intp(OUTER_FIELDS)
    side, best, ring = pointer(job.best), offset(pointer(job.best), 27), pointer(job.outer)
    if depth == 2:
        _two_levels(data, classes, job, work, min_leaf, depth == 2)
        return
    begin = end = intp(0)
    for axis in range(n_axes):
        new = offset(ring, end * fields)
        for field in range(fields):
            new[field] = ILLEGAL if field >= _UPPER else 0
        new[AXIS] = axis
        end = _add(ring, end, new, fields, min_leaf - 1, n_rows - min_leaf + 1)
    while begin < end and job.allowance[0] >= 0 and not stop[0]:
        old, begin = offset(ring, begin * fields), begin + 1
        axis, lower, upper = old[AXIS], offset(old, _LOWER), offset(old, _UPPER)
        order = offset(pointer(data.order), axis * n_rows)
        first = _first_cut(order, old[BELOW], old[ABOVE], old[BELOW])
        key, lives = axis * n_rows + first, False
        for leaves in range(1, 5):
            lives |= lower[leaves - 1] < _needed(best, lower, intp(0), leaves, key)
        if not (first and lives):
            continue
        last = _first_cut(order, old[BELOW], old[ABOVE], old[ABOVE])
        place = _first_cut(order, first - 1, last + 1, (first + last) // 2)
        job.axes[0, 0], cut = axis, data.ranks[axis, order[place - 1] >> 1]

        # The three parts of the interval: below the probe, above it, and the probe itself.
        parts = offset(ring, end * fields)
        for part in range(3):
            below = (first - 1, place, place - 1)[part]
            _add(ring, end + part, old, fields, below, (place, last + 1, place + 1)[part])
        own, is_exact = offset(parts, 2 * fields + _LOWER), True
        for answer in range(2):
            # A tree that is legal further along keeps this many rows in each leaf at the probe.
            relaxed = max(1, min_leaf - (last - place if answer else place - first))
            is_exact &= relaxed == min_leaf
            # A side with no other cut to bound is asked only for what its own tree needs.
            siblings = own if answer and place == last else lower
            for leaves in range(3, 5):
                at = 4 * answer + leaves - 1
                side[leaves] = min(_needed(best, siblings, answer, leaves, key), upper[at])
                side[9 * FLOOR + leaves] = lower[at]
            job.itemsets[0, 0] = 2 * cut + answer
            _two_levels(data, classes, job, work, relaxed, depth == 2)
            for leaves in range(1, 5):
                at = 4 * answer + leaves - 1
                own[at] = parts[answer * fields + _LOWER + at] = max(lower[at], side[leaves])
                if min_leaf == 1 and (leaves < 3 or side[9 * KEY + leaves] >= 0):
                    parts[(1 - answer) * fields + _UPPER + at] = side[leaves]
        if is_exact:
            for no in range(1, 5):
                for yes in range(max(1, 4 - no), 5):
                    _offer(best, no + yes, own[no - 1] + own[3 + yes], axis * n_rows + place)
        for part in range(2 if is_exact else 3):
            new = offset(parts, part * fields)
            end = _add(ring, end, new, fields, new[BELOW], new[ABOVE])
