"""Covers of ranked rows. A cover's `tests` are the best cut of each of its axes."""

from __future__ import annotations

from array import array

import numpy as np

from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutBackend
from gpuodt.search.node import UNLIMITED, Cover, Itemset, Node

_NOTHING = np.empty(0, np.int32)
_KEPT_GAINS = 4096


def min_leaf_of(cover: Cover) -> int:
    """The minimum leaf size of the trees on a cover. It is lowered where they only give a bound."""
    return array("i", cover.name[:4])[0]


def _name(itemset: Itemset, min_leaf: int) -> bytes:
    return array("i", [min_leaf, *sorted(itemset)]).tobytes()


class Covers:
    """Surveys covers. Their `sides` hold just the rows that answer yes to each of their tests."""

    def __init__(self, table: Table, backend: CutBackend, illegal: int, with_floors: bool) -> None:
        self.table, self.backend, self._illegal = table, backend, illegal
        self._floors = table.floors if with_floors else None
        self.gains: dict[int, float] = {}  # of the cuts that were best in some cover

    def survey(self, itemset: Itemset, min_leaf: int) -> Cover:
        inside = self.table.members(itemset)
        rows = inside.nonzero()[0]
        errors = self.table.errors(rows)
        floor = 0 if self._floors is None else int(self._floors.take(rows).sum())
        facts = itemset, _name(itemset, min_leaf), len(rows), errors, floor
        if len(rows) >= 2 * min_leaf and errors > floor:
            best = self.backend.survey(inside, min_leaf)
            axes = (-best.gain).argsort(kind="stable")[: np.count_nonzero(best.gain > -np.inf)]
            if len(axes):
                stump = best.saving.argmax()
                stump_facts = errors - int(best.saving[stump]), int(best.stump[stump])
                gain = float(best.gain[axes[0]])
                if len(self.gains) < _KEPT_GAINS:
                    cut = int(best.cut[axes[0]])
                    self.gains[cut] = max(gain, self.gains.get(cut, 0.0))
                return Cover(*facts, gain, *stump_facts, best.cut[axes], best.rows[axes])
        return Cover(*facts, 0.0, self._illegal, 0, _NOTHING, _NOTHING)

    def block(self, parent: Cover, itemset: Itemset, rows: int, min_leaf: int, leaves: int) -> Node:
        """A depth-2 subproblem without a survey. The kernels will tell what its leaf costs."""
        name, unknown = _name(itemset, min_leaf), self._illegal
        cover = Cover(itemset, name, rows, unknown, 0, 0.0, unknown, 0, parent.tests, _NOTHING)
        return Node(cover, 2, leaves % 4, UNLIMITED, True)
