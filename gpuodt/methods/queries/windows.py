"""The pairs of subtrees whose disparities all but cancel, found by sorting on the disparity."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuodt.methods.queries.joins import Pairs, Splits, spread
from gpuodt.methods.queries.places import Indices
from gpuodt.methods.queries.trees import Trees
from gpuodt.objectives.leaves import Reals

_FEW_PAIRS = 1 << 14  # of one split: it costs less to try them all


class Window(NamedTuple):
    """The trees in which a measure that only leaves add to has at most this magnitude."""

    measure: int
    most: float


def in_window(sides: Trees, splits: Splits, window: Window) -> tuple[Iterator[Pairs], Indices]:
    """The fitting pairs of the splits where the window rules out more than the budget does.

    The second value lists the other splits.
    """
    order = sides.place.argsort(kind="stable")
    nodes = np.stack([splits.no, splits.yes])
    starts, ends = sides.place[order].searchsorted([nodes, nodes + 1])
    amounts, is_wide = sides.measures[:, window.measure], np.ones(len(splits.at), np.bool_)
    narrow = []
    for split in np.flatnonzero((ends - starts).prod(axis=0) > _FEW_PAIRS).tolist():
        no, yes = (order[starts[side, split] : ends[side, split]] for side in (0, 1))
        # Sorted keys make the searches run through memory in order.
        no, yes = no[amounts[no].argsort()[::-1]], yes[amounts[yes].argsort()]
        wanted, offered = -amounts[no], amounts[yes]
        low = offered.searchsorted(wanted - window.most)
        counts = offered.searchsorted(wanted + window.most, side="right") - low
        n_pairs, costs = int(counts.sum()), (sides.cost[no], sides.cost[yes])
        if n_pairs < len(no) or n_pairs < _n_fitting(*costs, splits.left[split]):
            is_wide[split] = False
            narrow.append((split, no, yes, low, counts))

    def pairs() -> Iterator[Pairs]:
        for split, no, yes, low, counts in narrow:
            for at, step in spread(counts):
                first, second = no[at], yes[low[at] + step]
                fit = np.flatnonzero(sides.cost[second] <= splits.left[split] - sides.cost[first])
                yield np.full(len(fit), split), first[fit], second[fit]

    return pairs(), np.flatnonzero(is_wide)


def _n_fitting(no: Reals, yes: Reals, left: float) -> int:
    return int(np.sort(yes).searchsorted(np.sort(left - no), side="right").sum())
