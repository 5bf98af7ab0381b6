"""Every child of a node of depth 5 on one device. `cpu/children.py` explains the sharing."""

from __future__ import annotations

import threading
from functools import partial
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.cuda.counting import NO_ROOT, Counter
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import Plan, pairs_after
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.signatures import Children, Shared
from gpuodt.backends.cuda.sweep import sweep_bands
from gpuodt.backends.protocol import Child, ChildSweep, Stop, Sweep

# A batch is laid out for its first test, which has the most triples, so a large one wastes room.
_BATCH_BYTES = 1 << 29


def children_fit(resident: Resident, n_tests: int) -> bool:
    """The table of triples and one test's stumps must leave half of a batch's memory."""
    return 6 * _table_bytes(n_tests) <= resident.budget


class CudaChildren:
    """Implements `ChildSweeper`. It keeps its table on the device, and settles each test there."""

    streams, nbytes = 1, 0

    def __init__(
        self, resident: Resident, batch_seconds: float, tests: NDArray[np.int32], rows: NDArray[Any]
    ) -> None:
        self._resident, self.batch_seconds, self._rows = resident, batch_seconds, rows.T
        self._tests = np.append(0, tests).astype(np.int32)
        self._shared: Shared | None = None
        self._found: list[tuple[Child, Child]] = []
        self._lock = threading.Lock()

    def sweep(self, job: ChildSweep, stop: Stop) -> list[tuple[Child, Child]]:
        """Whichever call comes first also sweeps the tests before its own."""
        with self._lock, compiling.heeding(stop.check):
            while (first := len(self._found)) < job.last:
                stop.check()
                plan, work = partial(self._plan, first, job.last), partial(self._sweep, first, stop)
                self._resident.run(plan, work, urgent=False)
            return self._found[job.first : job.last]

    def settle(self, rank: int, swept: tuple[Child, Child]) -> tuple[Child, Child]:
        return swept

    def _job(self, first: int, last: int) -> Sweep:
        width, count = len(self._tests), 2 * (last - first)
        itemsets = (2 * self._tests[first + 1 : last + 1, None] + np.arange(2)).reshape(count, 1)
        tests = np.broadcast_to(self._tests, (count, width))
        # Each counts as the longest, so that a plan for one of them holds for its sibling.
        sizes = np.full(count, width), np.full(count, self._rows[first:last].max())
        return Sweep(itemsets, tests, *sizes, 4, first + 2, width, False)

    def _plan(self, first: int, last: int, budget: int) -> Plan:
        """Both children of a test go together, and each keeps a table of stumps."""
        stumps, budget = _table_bytes(len(self._tests) - 2 - first), min(budget, _BATCH_BYTES)
        most = max(1, min(last - first, budget // (4 * stumps + 1)))
        job = self._job(first, first + most)
        plan = self._resident.planner.batch(job, range(2 * most), budget // 2)
        parents = 2 * max(1, plan.parents // 2)
        return plan._replace(
            parents=parents, nbytes=parents * (plan.nbytes // plan.parents + stumps)
        )

    def _sweep(self, first: int, stop: Stop, plan: Plan, lane: Lane) -> None:
        """The tables only rise to what is true, so a batch that fails may be done again."""
        n, count = plan.n, plan.parents // 2
        if self._shared is None:
            self._shared = Shared(lane.zeros(_table_bytes(n - 1)), lane.zeros(32 * n * n), n)
        job, n_triples = self._job(first, first + count), comb(n - 2 - first, 3)
        children = Children(lane.allocate(32 * plan.parents * n_triples), n_triples, first + 1)
        counter = Counter(lane, self._resident, plan, job, slice(None), stop)
        counter.scores = scores = counter.scores._replace(children=children)
        if n_triples:
            singles = counter.count(counter.reserve(n), 1, NO_ROOT, range(n))
            sweep_bands(counter, plan, job, singles)
            grid = blocks("offer_tests", n_triples), 8, 1
            lane.launch("offer_tests", grid, self._shared, children, count)
        if n_pairs := pairs_after(first + 1, n):
            grid = blocks("credit_pairs", n_pairs), count, 1
            lane.launch("credit_pairs", grid, self._shared, scores)
        best = np.empty((count, 2, 4), np.int32)
        out = lane.allocate(best.nbytes)
        lane.launch("best_children", (plan.parents, 1, 1), self._shared, first + 1, out)
        lane.download(out, best)

        missed = self._rows[first : first + count] - best[..., 0]
        best[..., 0] = missed >> self._resident.planner.signed  # a margin counts an error twice
        best[..., 1:] = self._tests[best[..., 1:]]
        self._found += [(Child(*no), Child(*yes)) for no, yes in best.tolist()]


def _table_bytes(n_tests: int) -> int:
    """For the eight covers of each triple."""
    return 32 * comb(n_tests, 3)
