"""A sweep on the device: count the lower orders, select among the triples, fetch the errors."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuodt.backends.cuda.counting import NO_ROOT, Counter
from gpuodt.backends.cuda.lane import Lane
from gpuodt.backends.cuda.plan import Plan, boxes, pairs_after, pieces, roots_of
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.signatures import Lower, Rows, Table
from gpuodt.backends.protocol import Stop, Subtrees, Sweep


def sweep(resident: Resident, job: Sweep, stop: Stop, kind: type[Counter]) -> Subtrees:
    answer = Subtrees(np.empty(job.shape, resident.count_type), np.empty(job.shape[:2], np.int32))
    left = range(len(job.tests))

    def solve(plan: Plan, lane: Lane) -> None:
        part = slice(left.start, left.start + plan.parents)
        counter = kind(lane, resident, plan, job, part, stop)
        singles = counter.count(counter.reserve(plan.n), 1, NO_ROOT, range(plan.n))
        if job.first == 0:
            _select(counter, 1, NO_ROOT, range(1, plan.n), singles, _without_pairs(singles))
        if plan.pairs:
            _sweep_bands(counter, plan, job, singles)
        top = lane.allocate(answer.top[part].nbytes)
        counter.finish(singles, top)
        lane.download(top, answer.top[part])
        lane.download(counter.scores.cells, answer.errors[part])

    while left:
        stop.check()
        done = resident.run(partial(resident.planner.batch, job, left), solve, urgent=False)
        left = left[done.parents :]
    return answer


def _sweep_bands(counter: Counter, plan: Plan, job: Sweep, singles: Table) -> None:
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
