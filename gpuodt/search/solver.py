"""The search's two entrances."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace

from gpuodt.backends import choose_backend
from gpuodt.backends.protocol import Backend, BackendError
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.ranks import Ranks
from gpuodt.objectives.errors import Errors
from gpuodt.search.batch import block_bytes
from gpuodt.search.cache import Cache
from gpuodt.search.checkpoint import Checkpoint
from gpuodt.search.cuts.opening import prepare_cuts
from gpuodt.search.cuts.run import CutRun
from gpuodt.search.cuts.scheduler import CutScheduler
from gpuodt.search.pipeline import TABLE_COPIES
from gpuodt.search.precision import solve_precisely, solve_sizes_precisely
from gpuodt.search.request import Means, Problem
from gpuodt.search.result import Solution
from gpuodt.search.run import Run
from gpuodt.search.scheduler import Scheduler
from gpuodt.search.space import INFINITE, UNLIMITED, Node, Space

_DEFAULT_MEMORY = 1 << 30


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, carrying the best tree so far."""

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        self.solution = solution


def solve(data: Bitsets, problem: Problem, means: Means) -> Solution:
    """The best tree that `means` allow, and what is proven about it."""
    return _unless_interrupted(solve_precisely(_solve, data, problem, means))


def solve_sizes(data: Bitsets, problem: Problem, means: Means) -> list[Solution]:
    """The best tree for at most 1, 2, ... leaves, up to the size from which none is better.

    All sizes share one cache and one time limit. Sizes that the time does not reach repeat the last
    tree found.
    """
    solutions = solve_sizes_precisely(_solve_sizes, _solve, data, problem, means)
    return list(map(_unless_interrupted, solutions))


def _unless_interrupted(solution: Solution) -> Solution:
    if solution.result.status == "interrupted":
        raise Interrupted(solution)
    return solution


def _solve(data: Bitsets, problem: Problem, means: Means) -> Solution:
    with _prepare(data, problem, means) as (scheduler, root):
        path, loss = means.checkpoint, scheduler.space.loss
        checkpoint = Checkpoint(path, loss, problem, means) if path else None
        return _run(scheduler, root, means, checkpoint).solve()


def _solve_sizes(data: Bitsets, problem: Problem, means: Means) -> list[Solution]:
    limit = means.time_limit
    with _prepare(data, problem, means) as (scheduler, root):
        # The best tree of any size tells where to stop. The smaller ones cost more than it does.
        largest = _run(scheduler, root, replace(means, time_limit=limit and limit / 2))
        last = largest.solve()
        if largest.interrupted:
            return [last]
        solutions: list[Solution] = []
        smaller = largest.best._replace(upper=INFINITE)
        for leaves in range(1, last.nodes.n_splits + 1):
            if solutions and limit is not None and solutions[-1].result.seconds >= limit:
                nodes, result = solutions[-1]
                result = replace(result, status="time_limit", lower_bound=last.result.lower_bound)
                solutions.append(Solution(nodes, result))
                continue
            run = _run(scheduler, scheduler.space.node(root.cover, root.depth, leaves), means)
            run.best = run.best.merge(smaller)
            solutions.append(run.solve())
            if run.interrupted or run.best.upper <= largest.best.upper:
                return solutions
            smaller = run.best._replace(lower=largest.best.lower)
        return [*solutions, last]


def _run(scheduler: Scheduler, root: Node, means: Means, saved: Checkpoint | None = None) -> Run:
    if means.client is not None:
        from gpuodt.search.cluster.opening import ClusterRun

        return ClusterRun(scheduler, root, means, saved)
    return (CutRun if isinstance(scheduler, CutScheduler) else Run)(scheduler, root, means, saved)


def _prepare(
    data: Bitsets, problem: Problem, means: Means
) -> AbstractContextManager[tuple[Scheduler, Node]]:
    if means.client is not None:
        from gpuodt.search.cluster.opening import prepare_cluster

        return prepare_cluster(data, problem, means)
    if isinstance(data, Ranks):
        return prepare_cuts(data, problem, means)
    return prepare(data, problem, means)


@contextmanager
def prepare(data: Bitsets, problem: Problem, means: Means) -> Iterator[tuple[Scheduler, Node]]:
    """A scheduler on an open back end, and the problem's root."""
    assert not isinstance(data, Ranks), "these hold no bitsets"
    if means.client is not None:
        raise ValueError("This kind of search runs on one machine only. Pass client=None.")
    objective = problem.objective
    loss = objective.loss(data, problem.min_leaf) if objective else Errors(data)
    if problem.max_depth is None and problem.max_leaves:
        problem = replace(problem, max_depth=problem.max_leaves - 1)
    depth = UNLIMITED if problem.max_depth is None else problem.max_depth
    with ExitStack() as stack:

        def open_backend(name: str, min_leaf: int) -> Backend:
            where = means.n_jobs, means.devices
            backend = choose_backend(name, loss.data, min_leaf, depth, *where, loss)
            stack.callback(backend.close)
            return backend

        backend = open_backend(means.backend, problem.min_leaf)
        space = Space(loss, backend, problem, means)
        (cover,) = space.survey([()])
        root = space.node(cover, depth, min(problem.max_leaves or 0, cover.rows))
        cache = Cache(_memory_limit(space, root, means.memory_limit), means.cache_entries)
        relaxes = loss.two_way and problem.min_leaf > 1 and not root.is_block
        if relaxes and "relaxation" not in means.bounds_off:
            with suppress(BackendError):  # a device may have no room for a second copy of the data
                space.relaxed = open_backend(backend.name, 1)
        yield Scheduler(space, cache, lambda: None), root


def _memory_limit(space: Space, root: Node, limit: int | None) -> int:
    """The limit in bytes. It must hold the data, and a table with the copies that reading takes."""
    table = block_bytes(
        space, len(root.cover.tests), min(root.depth, space.block_depth), root.leaves > 0
    )
    needed = space.data.columns.nbytes + (TABLE_COPIES + 2) * table
    if limit is None:
        return max(_DEFAULT_MEMORY, 2 * needed)
    if limit < needed:
        raise ValueError(
            f"memory_limit is {limit:,} bytes, but the packed data and one table of subtrees need "
            f"{needed:,} bytes ({-(-needed // 10**6):,} MB). Raise the limit, or use fewer tests."
        )
    return limit
