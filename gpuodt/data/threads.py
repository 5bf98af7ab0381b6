"""How many threads a fit may use, and those that prepare a long table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Done = TypeVar("Done")

_LONG_ROWS = 1 << 16  # with fewer, NumPy's calls are too short to gain from releasing the GIL
_MOST_THREADS = 8  # memory is the limit by then, and each thread holds a column's temporaries
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=1)


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as scikit-learn counts them, except that None is all that this process may use."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    # joblib's worker processes get their share of the cores through this variable.
    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    if limit.isdigit():
        return max(1, min(int(limit), _cores()))
    # Any other joblib worker has siblings that want the remaining cores.
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else _cores()


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


@contextmanager
def using(n_jobs: int | None) -> Iterator[None]:
    """Let `each` use a fit's threads. Outside this block it uses none."""
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def count(n_rows: int) -> int:
    """The threads that `each` uses for so many rows."""
    return 1 if n_rows < _LONG_ROWS else min(thread_count(_n_jobs.get()), _MOST_THREADS)


def each(work: Callable[[Item], Done], items: Iterable[Item], n_rows: int) -> list[Done]:
    """`work` for every item, on threads if the items are columns or parts of so many rows."""
    if (n_threads := count(n_rows)) == 1:
        return list(map(work, items))
    pool = ThreadPoolExecutor(n_threads, "gpuodt-data")
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
