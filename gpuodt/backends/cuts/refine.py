"""Depth-2 subtrees by rounds of probes, in NumPy. The compiled back ends do the same.

A *probe* is a cut of a cover, answered with the best stump on either side of it. An *interval* is
the cuts between two probes. Its "yes" sides all hold that of the probe below, and its "no" sides
that of the probe above, so those two bound it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import CutSweep, Roots, Stop
from gpuodt.data.ranks import Ranks

Whole = NDArray[np.int64]

_MOST_PROBES = 1 << 16


class Probes(NamedTuple):
    cover: Whole  # [probes], ascending
    cut: Whole  # [probes]; 0 sends all rows to "yes"
    relaxed: Whole  # [probes]: a second minimum leaf size, no greater than the cover's


class Stumps(NamedTuple):
    rows: Whole  # [probes]: on the "yes" side
    # [leaf / the minimum leaf size / the relaxed one, answer, probes]: the errors of each side as a
    # leaf, and the fewer of those and the errors of its best stump.
    errors: Whole


class _Intervals(NamedTuple):
    cover: Whole
    below: Whole  # the cut of the probe below
    above: Whole
    fewest: Whole  # the "yes" rows of the probe below
    most: Whole
    yes: Whole  # a bound on the cost of that side
    no: Whole


def refine(
    data: Ranks, job: CutSweep, stop: Stop, ask: Callable[[Probes], Stumps], width: int
) -> Roots:
    """`ask` is given about `width` probes at a time, or one for each interval if those are more."""
    covers = np.arange(len(job.itemsets))
    size, errors = ask(Probes(covers, np.zeros_like(covers), job.min_leaf))
    leaf = errors[0, 1] * job.error
    cost, cut = np.minimum(job.bound, leaf), np.zeros_like(leaf)
    cover, axis = np.divmod(np.arange(len(covers) * (job.last - job.first)), job.last - job.first)
    ends = data.first_cut[job.first :].astype(np.int64)
    zeros = np.zeros_like(cover)
    below, above = ends[axis] - 1, ends[axis + 1]
    intervals = np.array((cover, below, above, zeros, size[cover], zeros, zeros))
    while True:
        stop.check()
        each = _Intervals(*intervals)
        min_leaf = job.min_leaf[each.cover]
        cutoff = cost[each.cover] + (job.ties & (each.above <= cut[each.cover]))
        useful = np.maximum(each.yes + each.no + job.split, job.lower[each.cover]) < cutoff
        fewest = np.maximum(each.fewest + 1, min_leaf)
        most = np.minimum(each.most - 1, size[each.cover] - min_leaf)
        intervals = intervals[:, useful & (fewest <= most) & (each.above - each.below > 1)]
        if not intervals.size:
            return Roots(cost, cut, leaf)
        intervals = intervals[:, intervals[0].argsort(kind="stable")]
        intervals, later = intervals[:, :_MOST_PROBES], intervals[:, _MOST_PROBES:]

        span = intervals[2] - intervals[1]
        count = np.minimum(span - 1, max(1, width // len(span)))
        last = count.cumsum() - 1
        step = np.arange(last[-1] + 1) - (last - count).repeat(count)
        each = _Intervals(*intervals.repeat(count, axis=1))
        cuts = each.below + (span.repeat(count) * step) // (count + 1).repeat(count)
        min_leaf = job.min_leaf[each.cover]
        # A tree that is legal in the interval keeps this many rows in each leaf at the probe.
        relaxed = np.maximum(min_leaf - (each.most - each.fewest - 1), 1)
        rows, errors = ask(Probes(each.cover, cuts, relaxed))
        errors = np.where(job.unsplit[each.cover] == [[0], [1]], errors[0], errors)
        exact, (no, yes) = np.minimum(errors[0] * job.error, errors[1:] * job.error + job.split)

        costs = exact[0] + exact[1] + job.split
        legal = np.minimum(rows, size[each.cover] - rows) >= min_leaf
        first = (costs == cost[each.cover]) & (cuts < cut[each.cover])
        wins = np.flatnonzero(legal & ((costs < cost[each.cover]) | first))
        wins = wins[np.lexsort((cuts[wins], costs[wins]))]
        winners, places = np.unique(each.cover[wins], return_index=True)
        cost[winners], cut[winners] = costs[wins[places]], cuts[wins[places]]

        # Each probe closes the interval below it, and the last of an interval opens one more.
        yes, no = np.maximum(yes, each.yes), np.maximum(no, each.no)
        lower = np.array((each.cover, each.below, cuts, each.fewest, rows, each.yes, no))
        inner = np.flatnonzero(step > 1)
        lower[1::2, inner] = cuts[inner - 1], rows[inner - 1], yes[inner - 1]
        intervals[1::2] = cuts[last], rows[last], yes[last]
        intervals = np.concatenate((lower, intervals, later), axis=1)
