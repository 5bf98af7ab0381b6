"""A sweep on the device: count the lower orders, select among the triples, fetch the errors."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuodt.backends.cuda.counting import Counter
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import Plan, boxes, pairs_after, pieces, roots_of
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import NULL, Buffer
from gpuodt.backends.cuda.signatures import Lower, Rows, Scores, Table
from gpuodt.backends.protocol import Stop, Subtrees, Sweep

_NO_TABLE = Table(NULL, 0, 0, 0, 0)
NO_ROOT = range(1)  # position 0, which every row passes


def sweep(resident: Resident, job: Sweep, stop: Stop, batch: type[Batch]) -> Subtrees:
    answer = Subtrees(np.empty(job.shape, resident.count_type), np.empty(job.shape[:2], np.int32))
    left = range(len(job.tests))

    def solve(plan: Plan, lane: Lane) -> None:
        part = slice(left.start, left.start + plan.parents)
        out = Subtrees(answer.errors[part], answer.top[part])
        batch(lane, resident, plan, job, part, stop).solve(out)

    while left:
        stop.check()
        done = resident.run(partial(resident.planner.batch, job, left), solve, urgent=False)
        left = left[done.parents :]
    return answer


class Batch:
    """The parents of one `Plan`."""

    counter_type = Counter

    def __init__(
        self, lane: Lane, resident: Resident, plan: Plan, job: Sweep, part: slice, stop: Stop
    ) -> None:
        self.lane, self.resident, self.plan, self.job = lane, resident, plan, job
        self.kind = "signed" if resident.planner.signed else "classes"
        self.counter = self.counter_type(lane, resident, plan, stop)
        self.parents = self.counter.gather(job.itemsets[part], job.tests[part], job.n_tests[part])

    def solve(self, out: Subtrees) -> None:
        lane, job = self.lane, self.job
        _, sizes, _, _, n_a, n_b = job.shape
        cells, keys = lane.zeros(out.errors.nbytes), lane.zeros(2 * out.top.nbytes)
        self.scores = Scores(cells, keys, sizes, n_a, n_b, self.resident.planner.least)
        top = lane.allocate(out.top.nbytes)

        singles = self._sweep_orders()
        unsigned = self._count_unsigned() if self.resident.planner.signed else _NO_TABLE

        grid = blocks("finish", n_a * n_b), self.plan.parents, 1
        tables = self.parents.n_tests, singles, unsigned
        lane.launch("finish", grid, *tables, job.first, job.last, self.scores, top)
        lane.download(top, out.top)
        lane.download(cells, out.errors)

    def _sweep_orders(self) -> Table:
        """Credit the cells with every subtree but their leaves. Returns the singles."""
        n = self.plan.n
        singles = self._count(self._reserve(n), 1, NO_ROOT, range(n))
        if self.job.first == 0:
            self._select(1, NO_ROOT, range(1, n), singles, Lower(singles, _NO_TABLE, _NO_TABLE))
        if self.plan.pairs:
            self._sweep_bands(singles)
        return singles

    def _sweep_bands(self, singles: Table) -> None:
        """Take the pairs (b, i) a band of ranks at a time, and put every root a in front."""
        plan, n = self.plan, self.plan.n
        roots = roots_of(self.job, n)
        tiled = plan.band_rows < plan.pairs
        band_cells, own_cells = self._reserve(plan.band_rows), self._reserve(plan.own_rows)
        head_cells = self._reserve(plan.band_rows if tiled and roots else 0)
        for ranks in pieces(range(plan.pairs), plan.band_rows):
            band = self._count(band_cells, 2, NO_ROOT, ranks)
            if self.job.first == 0:
                self._select(2, NO_ROOT, ranks, band, Lower(singles, _NO_TABLE, _NO_TABLE))
            if not tiled:
                self._sweep_triples(roots, ranks, Lower(singles, band, band), own_cells)
                continue
            # A root begins fewer than n pairs, and a band has at least n rows.
            for some in pieces(roots, plan.band_rows // n):
                if pairs_after(some.start, n) <= ranks.start:
                    break
                begun = range(pairs_after(some[-1], n), pairs_after(some.start - 1, n))
                heads = self._count(head_cells, 2, NO_ROOT, begun)
                self._sweep_triples(some, ranks, Lower(singles, heads, band), own_cells)

    def _sweep_triples(self, roots: range, band: range, lower: Lower, own_cells: Buffer) -> None:
        plan = self.plan
        limit = self.counter.launch_rows if plan.fused else plan.own_rows
        for some, ranks in boxes(roots, band, plan.n, limit):
            if not plan.fused:
                self._select(3, some, ranks, self._count(own_cells, 3, some, ranks), lower)
                continue
            kernel = f"fused_{self.counter.method}_{self.kind}"
            self.counter.pace(len(some) * len(ranks))
            self.lane.launch(
                kernel,
                (blocks(kernel, len(ranks)), len(some), plan.parents),
                self.parents,
                self.resident.channels,
                Rows(3, some.start, ranks.start, ranks.stop),
                lower,
                self.scores,
                shared=self.resident.planner.fused_shared,
            )

    def _reserve(self, rows: int) -> Buffer:
        return self.counter.reserve(rows, self.resident.channels, self.plan.columns)

    def _count(self, cells: Buffer, order: int, roots: range, rows: range) -> Table:
        channels = self.resident.channels
        return self.counter.count(cells, channels, self.plan.columns, order, roots, rows)

    def _count_unsigned(self) -> Table:
        """The rows of each pair (a, b). Short of depth 4, a is 0, so one tile will do."""
        n, channels = self.plan.n, self.resident.unsigned
        columns = self.plan.columns if self.job.depth == 4 else 8
        cells = self.counter.reserve(n, channels, columns)
        return self.counter.count(cells, channels, columns, 1, NO_ROOT, range(n))

    def _select(self, order: int, roots: range, rows: range, own: Table, lower: Lower) -> None:
        for piece in pieces(rows, self.counter.launch_rows):
            self.counter.pace(0)  # the estimate for counting these rows included their selection
            launched = Rows(order, roots.start, piece.start, piece.stop)
            self._launch_selection(launched, len(roots), own, lower)

    def _launch_selection(self, rows: Rows, n_roots: int, own: Table, lower: Lower) -> None:
        kernel = f"select_{rows.order}_{self.kind}"
        grid = blocks(kernel, rows.last - rows.first), n_roots, self.plan.parents
        self.lane.launch(kernel, grid, self.parents.n_tests, rows, own, lower, self.scores)
