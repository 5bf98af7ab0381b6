"""The search space of every threshold."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from gpuodt.backends import choose_backend
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.numpy import NumpyCuts
from gpuodt.backends.protocol import CutBackend
from gpuodt.data.ranks import Ranks
from gpuodt.search import plan
from gpuodt.search.batch import Batch, BlockRequest, Listener
from gpuodt.search.cache import NodeBounds
from gpuodt.search.frames.protocol import Frame, Space
from gpuodt.search.frames.thresholds.batch import ThresholdBatch
from gpuodt.search.frames.thresholds.covers import Covers, min_leaf_of
from gpuodt.search.frames.thresholds.depth3 import Depth3, Depth3Batch
from gpuodt.search.frames.thresholds.frame import ThresholdFrame
from gpuodt.search.node import UNLIMITED, Cover, Itemset, Node
from gpuodt.search.options import Problem, SearchOptions

_DEFAULT_MEMORY = 1 << 28
_KEPT_COVERS = 256
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class ThresholdSpace(Space):
    kind, block_depth, survey_size = "thresholds", 2, 1
    data: Ranks
    backend: CutBackend

    def __init__(
        self, data: Ranks, problem: Problem, options: SearchOptions, stack: ExitStack
    ) -> None:
        """`stack` closes its back end."""
        self._needed_bytes = needed = 3 * data.ranks.nbytes
        if options.memory_limit is not None and options.memory_limit < needed:
            raise ValueError(
                f"memory_limit is {options.memory_limit:,} bytes, but every threshold of this "
                f"table needs {needed:,} bytes ({-(-needed // 10**6):,} MB). Raise the limit, or "
                "set max_thresholds."
            )
        self.data, self.table = data, Table(data, problem.objective, problem.min_leaf)
        depth = UNLIMITED if problem.max_depth is None else problem.max_depth
        backend = choose_backend(
            options.backend, self.table, problem.min_leaf, depth, options.n_jobs, options.devices
        )
        stack.callback(backend.close)
        super().__init__(self.table.loss, backend, problem, options)
        with_floors = "floor" not in self.bounds_off
        self.covers = Covers(self.table, backend, self.prices.illegal, with_floors)
        is_on = options.checkpoint is None and options.client is None
        # A cycle would keep the ranked table until garbage is collected.
        self._depth3 = Depth3(weakref.proxy(self), self.table, is_on)
        self._seen: dict[Itemset, Cover] = {}

    def survey(self, itemsets: Sequence[Itemset]) -> list[Cover]:
        # A tree's own covers are met several times on the way to the result.
        seen = self._seen
        covers = [seen.get(items) or self.covers.survey(items, self.min_leaf) for items in itemsets]
        if len(seen) > _KEPT_COVERS:
            seen.clear()
        seen.update(zip(itemsets, covers, strict=True))
        return covers

    def node(self, cover: Cover, depth: int, leaves: int, discrepancies: int = UNLIMITED) -> Node:
        depth = min(depth, cover.rows - 1 if len(cover.tests) else 0)
        depth, leaves = self._tighten(cover, depth, leaves, min_leaf_of(cover))
        is_block = depth <= 2 and not leaves
        return Node(cover, depth, leaves, UNLIMITED if is_block else discrepancies, is_block)

    def frame(self, node: Node, known: NodeBounds, bound: int, strategy: str, ties: bool) -> Frame:
        return ThresholdFrame(self, self.covers, self._depth3, node, known, bound, ties)

    def batch(self, requests: list[BlockRequest], listener: Listener) -> Batch:
        if requests[0].node.depth > self.block_depth:
            return Depth3Batch(self._depth3, requests, listener)
        return ThresholdBatch(self, requests, listener, self.data.first_cut)

    def memory_limit(self, root: Node, asked: int | None) -> int:
        return asked or _DEFAULT_MEMORY + self._needed_bytes

    def fingerprint(self) -> str:
        """Each row is mixed into one number, and the numbers are sorted."""
        table, rows = self.table, np.zeros(self.data.n_rows, np.uint64)
        for values in (*self.data.ranks, table.base, *table.inputs):
            rows = (rows + values.astype(np.int64).view(np.uint64)) * _MIXER
            rows ^= rows >> np.uint64(32)
        digest = hashlib.sha256(repr((table.leaf, self.prices.error, self.prices.split)).encode())
        digest.update(self.data.first_cut.data)
        digest.update(np.sort(rows).data)
        return digest.hexdigest()

    def fall_back(self) -> None:
        self.backend = self.covers.backend = NumpyCuts(self.table)

    def cost_of(self, tree: plan.Places, root: Itemset = ()) -> tuple[int, int]:
        """The cost and the leaves of a subtree that has no stubs."""
        leaves = [itemset for itemset, code in plan.walk(tree, root) if code < 0]
        errors = sum(self.table.errors(self.table.rows(itemset)) for itemset in leaves)
        return self.prices.cost(errors, len(leaves) - 1), len(leaves)

    def place_cuts(self, tree: plan.Places) -> plan.Places:
        """Each cut moves to the middle of those that part its cover alike."""
        moved: plan.Places = {}
        waiting: list[tuple[Itemset, Itemset, np.ndarray]] = [((), (), self.table.rows(()))]
        while waiting:
            old, new, rows = waiting.pop()
            if (cut := tree.get(old, plan.LEAF_CODE)) > 0:
                moved[new], yes = self.table.centre(rows, cut)
                for answer in (0, 1):
                    if tree.get(side := (*old, 2 * cut + answer), plan.LEAF_CODE) > 0:
                        own = rows.compress(yes if answer else ~yes)
                        waiting.append((side, (*new, 2 * moved[new] + answer), own))
        return moved
