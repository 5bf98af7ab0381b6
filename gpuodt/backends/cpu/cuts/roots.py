"""Depth-2 subtrees by waves of probes. `backends/cuts/refine.py` explains probes and intervals.

Here a cut is named by its *place*: how many of the cover's rows lie below it on its axis.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, intp

from gpuodt.backends.cpu.cuts.stumps import (
    EXACT,
    LEAF,
    MIN_LEAF,
    PROBES,
    RELAXED,
    Classes,
    Convex,
    Data,
    Work,
    best_stumps,
    leaf_errors,
)
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner

# The fields of an interval, whose cuts lie strictly between two places. A probe has those of the
# interval below it, then the upper end of the interval above it.
AXIS, BELOW, ABOVE, YES, NO, NEXT = range(6)
FIELDS = 6
_ALL_NO = ((1 << PROBES) - 1) << PROBES
# Intervals are taken oldest first. With this little room left they are taken newest first, which
# adds at most a wave's worth for each halving of 2 ** 28 rows.
SPARE_INTERVALS = 2 * 30 * PROBES


class Job(NamedTuple):
    """A `CutSweep`, and its answer."""

    itemsets: Any
    axes: Any  # of the literals
    min_leaf: Any
    unsplit: Any
    lower: Any
    first: int
    last: int
    error: int
    split: int
    ties: bool
    cost: Any  # holds the bound at first
    cut: Any
    leaf: Any


@inner
def _gather(data: Data, job: Job, cover: int, work: Work) -> int:
    """Keep the cover's rows on each axis, and count them."""
    inside, n_rows = pointer(work.marks), len(work.marks)
    for row in range(n_rows):
        inside[row] = 1
    for at in range(job.itemsets.shape[1]):
        literal = job.itemsets[cover, at]
        if literal > 1:
            ranks = offset(pointer(data.ranks), job.axes[cover, at] * n_rows)
            cut, answer = literal >> 1, literal & 1
            for row in range(n_rows):
                inside[row] &= (ranks[row] > cut) ^ answer
    size = intp(0)
    for axis in range(len(work.order)):
        order = offset(pointer(data.order), axis * n_rows)
        kept = offset(pointer(work.order), axis * work.order.shape[1])
        size = rises = intp(0)
        for at in range(data.ends[axis]):
            item = order[at]
            stays = intp(inside[item >> 1])
            item |= rises
            kept[size] = item
            size += stays
            rises = item & ~stays & 1
        work.ends[axis] = size
        kept[size] = size < work.ends[0]  # a cut, if any rows are left
    return intp(work.ends[0])


@inner
def _nearest_cut(work: Work, axis: int, below: int, above: int, aim: int) -> int:
    """The place of a cut between two others; 0 if there is none."""
    no_unrolling()
    order = offset(pointer(work.order), axis * work.order.shape[1])
    up = min(max(aim, below + 1), above)
    down = up - 1
    while up < above or down > below:
        if up < above and order[up] & 1:
            return up
        if down > below and order[down] & 1:
            return down
        up, down = up + 1, down - 1
    return 0


@inner
def _place_probes(work: Work, taken: Any, n_taken: int, probes: Any) -> int:
    """Share the lanes among the intervals taken. Each of those has a cut."""
    no_unrolling()
    count = 0
    for at in range(n_taken):
        axis, start, above = taken[at, AXIS], taken[at, BELOW], taken[at, ABOVE]
        share, below = (PROBES - count) // (n_taken - at), start
        for step in range(1, share + 1):
            aim = start + (above - start) * step // (share + 1)
            place = _nearest_cut(work, axis, below, above, aim)
            if place == 0:
                break
            if step > 1:
                probes[count - 1, NEXT] = place
            for field in range(FIELDS):
                probes[count, field] = taken[at, field]
            probes[count, BELOW], probes[count, ABOVE], probes[count, NEXT] = below, place, above
            below, count = place, count + 1
    return count


@inner
def _mark(work: Work, size: int, probes: Any, count: int) -> None:
    """Probes that rise along one axis share a pass."""
    marks, order = pointer(work.marks), pointer(work.order)
    for at in range(size):
        marks[order[at] >> 1] = _ALL_NO
    bits = 0
    for probe in range(count - 1, -1, -1):
        axis, place, start = probes[probe, AXIS], probes[probe, ABOVE], 0
        if probe and probes[probe - 1, AXIS] == axis and probes[probe - 1, ABOVE] < place:
            start = probes[probe - 1, ABOVE]
        bits |= (1 + (1 << PROBES)) << probe
        along = offset(order, axis * work.order.shape[1])
        for at in range(start, place):
            marks[along[at] >> 1] ^= bits
        if start == 0:
            bits = 0


@inline
def _cost(job: Job, work: Work, kind: int, lane: int) -> int:
    leaf, stump = int64(work.lanes[LEAF, lane]), int64(work.lanes[kind, lane])
    return min(leaf * job.error, stump * job.error + job.split)


@inner
def _push(ring: Any, end: int, axis: int, below: int, above: int, yes: int, no: int) -> int:
    at = end % len(ring)
    ring[at, AXIS], ring[at, BELOW], ring[at, ABOVE] = axis, below, above
    ring[at, YES], ring[at, NO] = yes, no
    return end + (above - below > 1)


@entry
def best_roots(
    data: Data,
    classes: Classes | None,
    convex: Convex | None,
    job: Job,
    work: Work,
    ring: Any,  # [room, FIELDS]: the intervals that wait
    taken: Any,  # [PROBES, FIELDS]
    probes: Any,  # the same
    stop: Any,
) -> None:
    """Lower each cover's cost to its best subtree's. One that is stopped has no valid answer."""
    no_unrolling()
    for cover in range(len(job.itemsets)):
        size, min_leaf = _gather(data, job, cover, work), job.min_leaf[cover]
        job.leaf[cover] = leaf_errors(data, convex, work, size) * job.error
        cost, best_axis, best_place = min(job.cost[cover], job.leaf[cover]), int64(-1), int64(0)
        begin = end = nothing = int64(0)
        for axis in range(job.first, job.last):
            above = min(size - min_leaf, work.ends[axis]) + 1
            end = _push(ring, end, axis, min_leaf - 1, above, nothing, nothing)
        while not stop[0]:
            n_taken = intp(0)
            while begin < end and n_taken < PROBES:
                if end - begin > len(ring) - SPARE_INTERVALS:
                    at = end = end - 1
                else:
                    at, begin = begin, begin + 1
                at %= len(ring)
                axis, below, above = ring[at, AXIS], ring[at, BELOW], ring[at, ABOVE]
                is_earlier = axis < best_axis or (axis == best_axis and above <= best_place)
                lower = max(ring[at, YES] + ring[at, NO] + job.split, job.lower[cover])
                if lower < cost + (job.ties and is_earlier) and _nearest_cut(
                    work, axis, below, above, below
                ):
                    for field in range(FIELDS):
                        taken[n_taken, field] = ring[at, field]
                    n_taken += 1
            if not n_taken:
                break
            count = _place_probes(work, taken, n_taken, probes)
            for lane in range(count):
                below, place, above = probes[lane, BELOW], probes[lane, ABOVE], probes[lane, NEXT]
                work.lanes[MIN_LEAF, lane] = max(1, min_leaf - (above - place - 1))
                work.lanes[MIN_LEAF, PROBES + lane] = max(1, min_leaf - (place - below - 1))
            _mark(work, size, probes, count)
            best_stumps(data, classes, convex, work, size, min_leaf)
            if job.unsplit[cover] >= 0:
                first_lane = PROBES * (1 - job.unsplit[cover])
                for lane in range(first_lane, first_lane + PROBES):
                    work.lanes[EXACT, lane] = work.lanes[RELAXED, lane] = work.lanes[LEAF, lane]

            for lane in range(count):
                axis, below, place = probes[lane, AXIS], probes[lane, BELOW], probes[lane, ABOVE]
                found = _cost(job, work, EXACT, lane) + _cost(job, work, EXACT, PROBES + lane)
                found += job.split
                is_earlier = axis < best_axis or (axis == best_axis and place < best_place)
                if found < cost + is_earlier:
                    cost, best_axis, best_place = found, axis, place
                yes, no = probes[lane, YES], probes[lane, NO]
                if lane and probes[lane - 1, AXIS] == axis and probes[lane - 1, NEXT] == place:
                    yes = max(yes, _cost(job, work, RELAXED, lane - 1))
                above = probes[lane, NEXT]
                below_no = max(no, _cost(job, work, RELAXED, PROBES + lane))
                end = _push(ring, end, axis, below, place, yes, below_no)
                is_last = lane + 1 == count or probes[lane + 1, AXIS] != axis
                if is_last or probes[lane + 1, ABOVE] != above:
                    yes = max(yes, _cost(job, work, RELAXED, lane))
                    end = _push(ring, end, axis, place, above, yes, no)
        job.cost[cover] = cost
        if best_axis >= 0:
            job.cut[cover] = data.ranks[best_axis, work.order[best_axis, best_place - 1] >> 1]
