"""A strong incumbent: the best tree over a few cuts, from the kernels for bitsets."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from gpuodt.data.bitsets import Bitsets, pack
from gpuodt.data.effort import Effort, auto_size
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import plan
from gpuodt.search.cache import Entry
from gpuodt.search.frames.thresholds.space import ThresholdSpace
from gpuodt.search.result import Nodes

_SHARE = 0.75  # of the tests that "auto" takes, which is about a third of its work
_CUTS_AN_AXIS = 20  # with many more, the exact search is the faster
_GOLDEN = (5**0.5 - 1) / 2
_GUIDING_LEVELS = 5


def affordable(space: ThresholdSpace, depth: int) -> int:
    """How many cuts to search among."""
    table = space.table
    effort = Effort(len(table.inputs) + 1 if table.labels is None else 0)
    n_rows, n_classes = table.data.n_rows, len(table.inputs) + 1
    size = auto_size(n_rows, n_classes, depth, space.min_leaf, effort)
    return min(int(_SHARE * size), _CUTS_AN_AXIS * len(space.data.ranks))


def choose(space: ThresholdSpace, tree: plan.Places, size: int, turn: int) -> list[int]:
    """The tree's own cuts, the best of its and other covers, and quantiles that vary by `turn`."""
    data, visits = space.data, sorted(plan.walk(tree), key=lambda visit: len(visit[0]))
    visits = [visit for visit in visits if len(visit[0]) < _GUIDING_LEVELS]
    cuts = dict.fromkeys(code for _, code in visits if code > 0)
    covers = space.survey([itemset for itemset, _ in visits])
    ranked = zip_longest(*(cover.tests.tolist() for cover in covers))
    favourites = (cut for of_one_rank in ranked for cut in of_one_rank if cut)

    def quantiles() -> Iterator[int]:
        used = [axis for cut in cuts if (axis := int(data.axis_of(cut))) >= 0]
        axes = [*data.axis_of(covers[0].tests).tolist(), *used]
        rng = np.random.default_rng(turn)
        shares = rng.random(len(data.ranks))
        for axis in np.concatenate(
            [rng.permutation(axes) for _ in range(4 * size // len(axes) + 1)]
        ):
            shares[axis] = (shares[axis] + _GOLDEN) % 1
            cut = int(data.ranks[axis, data.order[axis, int(shares[axis] * data.n_rows)] >> 1])
            yield min(cut, int(data.first_cut[axis + 1]) - 1)

    gains = space.covers.gains
    gainers = iter(sorted(gains, key=lambda cut: -gains[cut]))
    for source, sharing in ((favourites, 3), (gainers, 2), (quantiles(), 1)):
        room = len(cuts) + (size - len(cuts)) // sharing
        while len(cuts) < room and (cut := next(source, 0)):
            cuts[cut] = None
    return sorted(cuts)


def as_bitsets(space: ThresholdSpace, cuts: list[int]) -> Bitsets:
    data, objective = space.data, space.problem.objective
    answers = np.empty((data.n_rows, -(-len(cuts) // 8)), np.uint8)
    for at in range(0, len(cuts), 8):
        answers[:, at // 8] = np.packbits(data.answers(cuts[at : at + 8]), 0, "little")[0]
    if objective:
        return objective.pack(answers, len(cuts))
    assert data.labels is not None
    return pack(answers, len(cuts), data.labels, data.n_classes)


def as_entry(space: ThresholdSpace, nodes: Nodes, cuts: list[int]) -> Entry:
    """A tree over those bitsets at the prices of this search, which may round otherwise."""
    tree = plan.from_arrays(np.append(cuts, plan.LEAF_CODE)[nodes.test], nodes.children)
    return Entry(NO_BOUND, space.cost_of(plan.unfold(tree))[0], tree)
