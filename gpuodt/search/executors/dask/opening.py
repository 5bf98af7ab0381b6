"""Opens a search on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

try:
    import cloudpickle
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'The "client" parameter needs Dask ({error}). Run: pip install "gpuodt[dask]"'
    ) from error

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.ranks import Ranks
from gpuodt.objectives.own_losses import OwnObjective, TicksTooFine
from gpuodt.search.executors.dask.executor import DaskExecutor
from gpuodt.search.executors.dask.link import Link
from gpuodt.search.executors.dask.tasks import Failure, Given, Work
from gpuodt.search.executors.protocol import Executor, Owner
from gpuodt.search.frames.protocol import Space
from gpuodt.search.opening import open_space
from gpuodt.search.options import Problem, SearchOptions


def open_cluster(
    data: Bitsets, problem: Problem, options: SearchOptions, stack: ExitStack
) -> tuple[Space, Callable[[Owner], Executor]]:
    """This process only surveys, so it needs no GPU. `stack` frees the cluster."""
    here = replace(options, backend="numpy" if options.backend == "numpy" else "cpu")
    space = open_space(data, problem, here, stack)
    link = stack.enter_context(closing(Link(options.client, _pack(space, problem, options))))
    return space, partial(DaskExecutor, link=link, fail=partial(_fail, problem.objective))


def _pack(space: Space, problem: Problem, options: SearchOptions) -> bytes:
    """The loss itself travels where it can: another machine might round it otherwise."""
    objective = problem.objective
    if objective and not isinstance(objective, OwnObjective):
        objective = Given(space.loss, objective.guide if isinstance(space.data, Ranks) else None)
    theirs = SearchOptions(
        memory_limit=options.memory_limit,
        backend=options.backend,
        n_jobs=1,
        cache_entries=options.cache_entries,
        bounds_off=options.bounds_off,
        value_order=options.value_order,
        block_depth=options.block_depth,
    )
    work = Work(space.data, replace(problem, objective=objective), theirs)
    try:
        return bytes(cloudpickle.dumps(work))
    except Exception as error:
        raise ValueError(
            f"The 'objective' cannot be used with a client, since it cannot be pickled for the "
            f"workers ({error}). Let its functions refer only to plain data, or pass client=None."
        ) from error


def _fail(objective: Any, failure: Failure) -> None:
    if isinstance(failure.error, TicksTooFine):
        objective._scale = min(objective._scale, failure.scale)
    raise failure.error
