"""A batch of parents on the device: compacted once, then counted into tables."""

from __future__ import annotations

from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.plan import Plan, pieces
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import NULL, Buffer
from gpuodt.backends.cuda.signatures import (
    NO_CHILDREN,
    Channels,
    Lower,
    Parents,
    Rows,
    Scores,
    Table,
)
from gpuodt.backends.protocol import Stop, Sweep

NO_ROOT = range(1)  # position 0, which every row passes
_WARP_ROWS, _WARP_COLUMNS = 32, 64  # what one warp of `count.cu` takes


class Counter:
    """Launches the kernels for counted errors."""

    _key_for_each = False  # whether `Scores.top` has a place for each position

    def __init__(
        self, lane: Lane, resident: Resident, plan: Plan, job: Sweep, part: slice, stop: Stop
    ) -> None:
        self._lane, self._resident, self._plan, self._job = lane, resident, plan, job
        self._stop, self._queued_seconds = stop, 0.0
        self._method = plan.mma or "popc"
        self._kind = "signed" if resident.planner.signed else "classes"
        self.launch_rows = resident.planner.launch_rows(plan.parents, plan.row_seconds)
        data = resident.data
        lists = job.itemsets[part], job.tests[part], job.n_tests[part]
        itemsets, tests, n_tests = lane.upload_all(*lists)
        self._parents = parents = Parents(
            lane.allocate(32 * plan.parents * plan.chunks * plan.columns),
            lane.allocate(8 * plan.parents * data.segments),
            n_tests,
            plan.chunks,
            plan.columns,
            data.segments,
        )
        covers = resident.covers(lane, job.itemsets[part], itemsets)
        self._ranked = ranked = data, covers, lane.allocate(4 * plan.parents * (data.words + 1))
        lane.launch("rank_rows", (plan.parents, 1, 1), *ranked, parents, shared=4 * 256)
        listed = tests, job.tests.shape[1]
        lane.launch("gather_rows", (plan.chunks, plan.parents, 1), *ranked, *listed, parents)
        _, sizes, _, _, n_a, n_b = job.shape
        key_bytes = 8 * plan.parents * sizes * (plan.columns if self._key_for_each else 1)
        cell_bytes = resident.planner.score_bytes * plan.parents * sizes * 4 * n_a * n_b
        keys, shape = lane.zeros(key_bytes + cell_bytes), (sizes, n_a, n_b)
        min_leaf = resident.planner.min_leaf
        self.scores = Scores(keys.after(key_bytes), keys, *shape, min_leaf, NO_CHILDREN)

    def reserve(self, rows: int) -> Buffer:
        """Room for that many rows of each parent."""
        plan, planner = self._plan, self._resident.planner
        row_bytes = planner.cell_bytes * planner.channels * plan.columns
        return self._lane.allocate(plan.parents * rows * row_bytes)

    def count(self, cells: Buffer, order: int, roots: range, rows: range) -> Table:
        """Fill `cells` with these rows of each root of each parent."""
        return self._count(cells, self._resident.channels, self._plan.columns, order, roots, rows)

    def select(self, rows: Rows, n_roots: int, own: Table, lower: Lower) -> None:
        """Credit the cells with the subtrees of rows that have been counted."""
        kernel = f"select_{rows.order}_{self._kind}"
        grid = blocks(kernel, rows.last - rows.first), n_roots, self._plan.parents
        self._lane.launch(kernel, grid, self._parents.n_tests, rows, own, lower, self.scores)

    def count_and_select(self, roots: range, ranks: range, lower: Lower) -> None:
        kernel, resident = f"fused_{self._method}_{self._kind}", self._resident
        self.pace(len(roots) * len(ranks))
        grid = blocks(kernel, len(ranks)), len(roots), self._plan.parents
        rows = Rows(3, roots.start, ranks.start, ranks.stop)
        arguments = self._parents, resident.channels, rows, lower, self.scores
        self._lane.launch(kernel, grid, *arguments, shared=resident.planner.fused_shared)

    def finish(self, singles: Table, top: Buffer) -> None:
        """Offer each cell its leaf, and turn the scores into errors."""
        plan, job, unsigned = self._plan, self._job, Table(NULL, 0, 0, 0, 0)
        if self._resident.planner.signed:
            # The rows of each pair (a, b). Short of depth 4, a is 0, so one tile will do.
            columns = plan.columns if job.depth == 4 else 8
            cells = self._lane.allocate(4 * plan.parents * plan.n * columns)
            unsigned = self._count(
                cells, self._resident.unsigned, columns, 1, NO_ROOT, range(plan.n)
            )
        grid = blocks("finish", self.scores.n_a * self.scores.n_b), plan.parents, 1
        tables = self._parents.n_tests, singles, unsigned
        self._lane.launch("finish", grid, *tables, job.first, job.last, self.scores, top)

    def pace(self, rows: int) -> None:
        """Call before a launch. The queue stays about one launch long, so a stop is seen soon."""
        if self._queued_seconds >= self._resident.tuning.launch_seconds:
            self._lane.synchronize()
            self._queued_seconds = 0.0
        self._stop.check()
        self._queued_seconds += rows * self._plan.parents * self._plan.row_seconds

    def _count(
        self, cells: Buffer, channels: Channels, columns: int, order: int, roots: range, rows: range
    ) -> Table:
        plan, kernel = self._plan, f"count_{self._method}"
        table = Table(cells, rows.start, len(rows), columns, channels.size)
        slabs, column_blocks = plan.parents * len(roots), ceil_div(columns, _WARP_COLUMNS)
        warps = slabs * column_blocks * ceil_div(min(len(rows), self.launch_rows), _WARP_ROWS)
        slice_chunks, slices = self._slice(table, slabs, warps)
        for piece in pieces(rows, self.launch_rows):
            self.pace(len(roots) * len(piece))
            grid = blocks(kernel, len(piece)) * column_blocks * slices, len(roots), plan.parents
            launched = Rows(order, roots.start, piece.start, piece.stop)
            self._lane.launch(kernel, grid, self._parents, channels, launched, slice_chunks, table)
        return table

    def _slice(self, table: Table, slabs: int, warps: int) -> tuple[int, int]:
        """The chunks in a slice of a cover, and the slices. Several add into a cleared table."""
        planner, chunks = self._resident.planner, self._plan.chunks
        slice_chunks = planner.slice_chunks(chunks, warps)
        if slice_chunks < chunks:
            cells = slabs * table.rows * table.channels * table.columns
            self._lane.clear(table.cells, planner.cell_bytes * cells)
        return slice_chunks, ceil_div(chunks, slice_chunks)
