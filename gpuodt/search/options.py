"""What to search for, and within which means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuodt.backends import compiling
from gpuodt.objectives.protocol import Objective

DEFAULT_MEMORY = 1 << 30  # bytes, where `memory_limit` is None and the problem needs no more


@dataclass(frozen=True)
class Problem:
    """Which trees compete, and what they cost. With the data, this fixes the answer."""

    max_depth: int | None = 3
    min_leaf: int = 1
    split_penalty: float = 0.0
    max_leaves: int | None = None
    objective: Objective | None = None  # None counts errors on rows that are packed by class


@dataclass(frozen=True)
class SearchOptions:
    """How the search may run. A fit that ends within its time gives one tree whatever these are."""

    strategy: str = "auto"  # "auto", "dfs", "best_first" or "lds"
    time_limit: float | None = None  # seconds, counted from `started`
    memory_limit: int | None = None  # bytes; None is a default that follows the machine
    checkpoint: Path | None = None
    backend: str = "auto"  # "auto", "cuda", "cpu" or "numpy"
    n_jobs: int | None = None
    devices: tuple[int, ...] | None = None  # CUDA device numbers; None is the current one
    client: Any = None  # a Dask client, or its scheduler's address
    verbose: bool | str = False  # True, False or "auto"
    started: float = field(default_factory=compiling.clock)  # on `clock`
    clock: Callable[[], float] = compiling.clock
    checkpoint_interval: float = 10.0  # seconds
    cache_entries: int | None = None  # a cap besides `memory_limit`
    bounds_off: frozenset[str] = frozenset()  # of `bounds.NAMES`, to measure or test them
    # These two change which of several optimal trees is returned.
    value_order: str = "gini"  # of `orders.NAMES`; the others need counted errors
    block_depth: int = 4  # from 1: the levels that the kernels solve without the scheduler
