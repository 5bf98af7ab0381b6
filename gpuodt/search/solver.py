"""The search's entrances, which put a kind of frame and an executor into the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from gpuodt.data.bitsets import Bitsets
from gpuodt.search import capabilities, series
from gpuodt.search.budget import Budget
from gpuodt.search.cache import Cache
from gpuodt.search.checkpoint import Checkpoint
from gpuodt.search.driver import Driver
from gpuodt.search.executors.local import LocalExecutor
from gpuodt.search.executors.protocol import Executor, Owner
from gpuodt.search.frames.binary.stages import BinaryStages
from gpuodt.search.frames.thresholds.space import ThresholdSpace
from gpuodt.search.frames.thresholds.stages import ThresholdStages
from gpuodt.search.incumbent import Incumbent
from gpuodt.search.node import INFINITE, Node
from gpuodt.search.opening import open_space
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import solve_precisely, solve_sizes_precisely
from gpuodt.search.result import Solution
from gpuodt.search.run import Run, Stages


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, carrying the best tree so far."""

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        self.solution = solution


def solve(data: Bitsets, problem: Problem, options: SearchOptions) -> Solution:
    """The best tree that `options` allow, and what is proven about it."""
    return unless_interrupted(solve_precisely(_solve, data, problem, options))


def solve_sizes(data: Bitsets, problem: Problem, options: SearchOptions) -> list[Solution]:
    """The best tree for at most 1, 2, ... leaves, up to the size from which none is better.

    All sizes share one cache and one time limit. Sizes that the time does not reach repeat the last
    tree found.
    """
    solutions = solve_sizes_precisely(_solve_sizes, _solve, data, problem, options)
    return list(map(unless_interrupted, solutions))


def unless_interrupted(solution: Solution) -> Solution:
    if solution.result.status == "interrupted":
        raise Interrupted(solution)
    return solution


@contextmanager
def open_driver(
    data: Bitsets, problem: Problem, options: SearchOptions, budget: Budget
) -> Iterator[tuple[Driver, Node]]:
    """A driver on open back ends, and the root. The drivers of one budget share its memory."""
    capabilities.check(capabilities.of_options(options))
    with ExitStack() as stack:
        executor: Callable[[Owner], Executor] = LocalExecutor
        if options.client is None:
            space = open_space(data, problem, options, stack)
        else:
            from gpuodt.search.executors.dask.opening import open_cluster

            space, executor = open_cluster(data, problem, options, stack)
        root = space.root()
        budget.memory.limit = max(
            budget.memory.limit, space.memory_limit(root, options.memory_limit)
        )
        cache = stack.enter_context(closing(Cache(budget.memory, options.cache_entries)))
        driver = Driver(space, cache, budget, executor)
        stack.callback(driver.abandon)
        yield driver, root


def new_run(
    driver: Driver, root: Node, options: SearchOptions, checkpoint: Checkpoint | None = None
) -> Run:
    incumbent = Incumbent(driver, root)
    stages: Stages = (
        ThresholdStages(driver, incumbent, options, _solve)
        if isinstance(driver.space, ThresholdSpace)
        else BinaryStages(driver, incumbent, options.strategy)
    )
    return Run(driver, incumbent, stages, checkpoint)


def _solve(data: Bitsets, problem: Problem, options: SearchOptions) -> Solution:
    with closing(Budget(options)) as budget, open_driver(data, problem, options, budget) as opened:
        path, (driver, root) = options.checkpoint, opened
        checkpoint = Checkpoint(path, driver.space, problem, options) if path else None
        run = new_run(driver, root, options, checkpoint)
        budget.standing = run.standing
        return run.solve(budget.time_limit)


def _solve_sizes(data: Bitsets, problem: Problem, options: SearchOptions) -> list[Solution]:
    with closing(Budget(options)) as budget, open_driver(data, problem, options, budget) as opened:
        limit, (driver, root) = budget.time_limit, opened
        largest = new_run(driver, root, options)
        budget.standing = largest.standing
        last, best = largest.solve(limit / 2), largest.incumbent.best
        # The smaller trees cost more than the best one of any size does.
        known = best._replace(upper=INFINITE)

        def of_size(leaves: int, smaller: Solution | None) -> tuple[Solution, bool]:
            nonlocal known
            run = new_run(driver, driver.space.node(root.cover, root.depth, leaves), options)
            run.incumbent.best, budget.standing = run.incumbent.best.merge(known), run.standing
            found = run.solve(limit)
            known = run.incumbent.best._replace(lower=best.lower)
            return found, known.upper <= best.upper

        return series.frontier(last, of_size, lambda: budget.left() <= 0)
