"""Depth-2 subtrees by rounds of probes, for back ends that take thousands of probes at once.

A *probe* is a cut of a cover, answered with the best stump on either side of it. A *gap* is the
cuts between two probes. Its "yes" sides all hold that of the probe below, and its "no" sides that
of the probe above, so those two bound it.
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


class _Gaps(NamedTuple):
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
    """`ask` is given about `width` probes at a time, or one for each gap if those are more."""
    covers = np.arange(len(job.itemsets))
    size, errors = ask(Probes(covers, np.zeros_like(covers), job.min_leaf))
    leaf = errors[0, 1] * job.error
    cost, cut = np.minimum(job.bound, leaf), np.zeros_like(leaf)
    cover, axis = np.divmod(np.arange(len(covers) * (job.last - job.first)), job.last - job.first)
    ends = data.first_cut[job.first :].astype(np.int64)
    zeros = np.zeros_like(cover)
    gaps = np.array((cover, ends[axis] - 1, ends[axis + 1], zeros, size[cover], zeros, zeros))
    while True:
        stop.check()
        gap = _Gaps(*gaps)
        least = job.min_leaf[gap.cover]
        cutoff = cost[gap.cover] + (job.ties & (gap.above <= cut[gap.cover]))
        useful = np.maximum(gap.yes + gap.no + job.split, job.lower[gap.cover]) < cutoff
        fewest = np.maximum(gap.fewest + 1, least)
        most = np.minimum(gap.most - 1, size[gap.cover] - least)
        gaps = gaps[:, useful & (fewest <= most) & (gap.above - gap.below > 1)]
        if not gaps.size:
            return Roots(cost, cut, leaf)
        gaps = gaps[:, gaps[0].argsort(kind="stable")]
        gaps, later = gaps[:, :_MOST_PROBES], gaps[:, _MOST_PROBES:]

        span = gaps[2] - gaps[1]
        count = np.minimum(span - 1, max(1, width // len(span)))
        last = count.cumsum() - 1
        step = np.arange(last[-1] + 1) - (last - count).repeat(count)
        gap = _Gaps(*gaps.repeat(count, axis=1))
        cuts = gap.below + (span.repeat(count) * step) // (count + 1).repeat(count)
        least = job.min_leaf[gap.cover]
        # A tree that is legal anywhere in the gap keeps this many rows in each leaf at the probe.
        relaxed = np.maximum(least - (gap.most - gap.fewest - 1), 1)
        rows, errors = ask(Probes(gap.cover, cuts, relaxed))
        errors = np.where(job.unsplit[gap.cover] == [[0], [1]], errors[0], errors)
        exact, (no, yes) = np.minimum(errors[0] * job.error, errors[1:] * job.error + job.split)

        costs = exact[0] + exact[1] + job.split
        legal = np.minimum(rows, size[gap.cover] - rows) >= least
        first = (costs == cost[gap.cover]) & (cuts < cut[gap.cover])
        wins = np.flatnonzero(legal & ((costs < cost[gap.cover]) | first))
        wins = wins[np.lexsort((cuts[wins], costs[wins]))]
        winners, places = np.unique(gap.cover[wins], return_index=True)
        cost[winners], cut[winners] = costs[wins[places]], cuts[wins[places]]

        # Each probe closes the gap below it, and the last of a gap opens one more.
        yes, no = np.maximum(yes, gap.yes), np.maximum(no, gap.no)
        lower = np.array((gap.cover, gap.below, cuts, gap.fewest, rows, gap.yes, no))
        inner = np.flatnonzero(step > 1)
        lower[1::2, inner] = cuts[inner - 1], rows[inner - 1], yes[inner - 1]
        gaps[1::2] = cuts[last], rows[last], yes[last]
        gaps = np.concatenate((lower, gaps, later), axis=1)
