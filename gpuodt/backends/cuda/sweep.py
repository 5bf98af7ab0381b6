"""A sweep on the device: count the lower orders, select among the triples, fetch the answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuodt.backends.cuda.counting import NO_ROOT, Counter
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import TREE_FIELDS, Plan, boxes, pairs_after, pieces, roots_of
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import NULL, Buffer
from gpuodt.backends.cuda.signatures import Costs, Lower, Rows, Table
from gpuodt.backends.protocol import Blocks, Stop, Subtrees, Sweep, Trees

# It is given some of the parents, with their `Subtrees.errors` and `top` on the device.
_Fetch = Callable[[Lane, slice, Buffer, Buffer], None]


def sweep(resident: Resident, job: Sweep, stop: Stop, kind: type[Counter]) -> Subtrees:
    errors = np.empty(job.shape, f"i{resident.planner.score_bytes}")
    answer = Subtrees(errors, np.empty(job.shape[:2], np.int32))

    def fetch(lane: Lane, part: slice, errors: Buffer, top: Buffer) -> None:
        lane.download(top, answer.top[part])
        lane.download(errors, answer.errors[part])

    _in_batches(resident, job, stop, kind, fetch)
    return answer


def solve(resident: Resident, job: Blocks, stop: Stop, kind: type[Counter]) -> Trees:
    """The tables stay on the device."""
    (n_parents, sizes, _, _, n_a, n_b), is_limited = job.shape, int(job.n_sizes > 1)
    trees = np.empty((n_parents, job.n_sizes, TREE_FIELDS), np.int64)
    tied = np.empty((n_parents, 2, n_b if job.ties else 0), np.int8)
    n_sides = 2 * n_b * (8 if is_limited else 1) if job.depth == 4 else 0
    layout = int(resident.planner.score_bytes == 8), is_limited, sizes, n_a, n_b

    def fetch(lane: Lane, part: slice, errors: Buffer, top: Buffer) -> None:
        count, tree_bytes = len(trees[part]), trees[part].nbytes
        costs = Costs(errors, lane.allocate(8 * count * n_sides), job.error, job.split, *layout)
        if n_sides:
            lane.launch("best_sides", (blocks("best_sides", 32 * n_sides), count, 1), costs)
        out = lane.allocate(tree_bytes + tied[part].nbytes)
        own = lane.upload(job.leaves[part]) if job.ties and is_limited else NULL
        marks = out.after(tree_bytes) if job.ties else NULL
        lane.launch("best_trees", (job.n_sizes, count, 1), costs, job.depth, top, own, out, marks)
        lane.download(out, trees[part], tied[part])

    _in_batches(resident, job, stop, kind, fetch)
    leaves = trees[..., 5:] if is_limited else None
    return Trees(trees[..., 0], trees[..., 1], trees[..., 2:5], leaves, tied if job.ties else None)


def _in_batches(
    resident: Resident, job: Sweep, stop: Stop, kind: type[Counter], fetch: _Fetch
) -> None:
    left = range(len(job.tests))

    def work(plan: Plan, lane: Lane) -> None:
        part = slice(left.start, left.start + plan.parents)
        counter = kind(lane, resident, plan, job, part, stop)
        singles = counter.count(counter.reserve(plan.n), 1, NO_ROOT, range(plan.n))
        if job.first == 0:
            _select(counter, 1, NO_ROOT, range(1, plan.n), singles, _without_pairs(singles))
        if plan.pairs:
            sweep_bands(counter, plan, job, singles)
        top = lane.allocate(4 * plan.parents * counter.scores.sizes)
        counter.finish(singles, top)
        fetch(lane, part, counter.scores.cells, top)

    while left:
        stop.check()
        done = resident.run(partial(resident.planner.batch, job, left), work, urgent=False)
        left = left[done.parents :]


def sweep_bands(counter: Counter, plan: Plan, job: Sweep, singles: Table) -> None:
    """Take the pairs (b, i) a band of ranks at a time, and put every root a in front."""
    n, roots, tiled = plan.n, roots_of(job, plan.n), plan.band_rows < plan.pairs
    band_cells, own_cells = counter.reserve(plan.band_rows), counter.reserve(plan.own_rows)
    head_cells = counter.reserve(plan.band_rows if tiled and roots else 0)

    def sweep_triples(roots: range, band: range, lower: Lower) -> None:
        limit = counter.launch_rows if plan.fused else plan.own_rows
        for some, ranks in boxes(roots, band, n, limit):
            if plan.fused:
                counter.count_and_select(some, ranks, lower)
            else:
                _select(counter, 3, some, ranks, counter.count(own_cells, 3, some, ranks), lower)

    for ranks in pieces(range(plan.pairs), plan.band_rows):
        band = counter.count(band_cells, 2, NO_ROOT, ranks)
        if job.first == 0:
            _select(counter, 2, NO_ROOT, ranks, band, _without_pairs(singles))
        if not tiled:
            sweep_triples(roots, ranks, Lower(singles, band, band))
            continue
        # A root begins fewer than n pairs, and a band has at least n rows.
        for some in pieces(roots, plan.band_rows // n):
            if pairs_after(some.start, n) <= ranks.start:
                break
            begun = range(pairs_after(some[-1], n), pairs_after(some.start - 1, n))
            heads = counter.count(head_cells, 2, NO_ROOT, begun)
            sweep_triples(some, ranks, Lower(singles, heads, band))


def _without_pairs(singles: Table) -> Lower:
    """For orders 1 and 2, which read the singles alone."""
    return Lower(singles, singles, singles)


def _select(
    counter: Counter, order: int, roots: range, rows: range, own: Table, lower: Lower
) -> None:
    for piece in pieces(rows, counter.launch_rows):
        counter.pace(0)  # the estimate for counting these rows included their selection
        counter.select(Rows(order, roots.start, piece.start, piece.stop), len(roots), own, lower)
