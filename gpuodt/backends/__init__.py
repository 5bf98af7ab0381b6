"""One kernel contract, three implementations, and the choice among them."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from math import comb, sqrt
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.auto.children import HandoverChildren
from gpuodt.backends.auto.handover import CardUse, Handover
from gpuodt.backends.auto.histograms import HandoverHistograms
from gpuodt.backends.auto.warming import Devices, WarmUp, warn_once
from gpuodt.backends.cuts.moves import BestMoves, best_moves
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.histograms import HistogramSweeper
from gpuodt.backends.numpy import NumpyBackend, NumpyCuts, NumpySums, RowsBackend
from gpuodt.backends.numpy.histograms import NumpyHistograms
from gpuodt.backends.protocol import (
    AnyBackend,
    BackendError,
    BitsetBackend,
    ChildSweeper,
    CutBackend,
    SearchRules,
    SubtreeSearcher,
)
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.by_rows import ByRows
from gpuodt.objectives.leaves import IN_PYTHON
from gpuodt.objectives.protocol import Loss
from gpuodt.objectives.sums import Sums

if TYPE_CHECKING:
    from gpuodt.backends.cuda.devices import Runtime

# In one core's nanoseconds: a smaller search is not worth starting CUDA, and not worth a warm card.
_SMALL_JOB, _TINY_JOB = 3e8, 2e7
_IN_PYTHON = "NumPy, with the objective's own function"


@overload
def choose_backend(
    name: str, data: Table, min_leaf: int, depth: int, n_jobs: int | None, devices: Devices
) -> CutBackend: ...


@overload
def choose_backend(
    name: str,
    data: Bitsets,
    min_leaf: int,
    depth: int,
    n_jobs: int | None,
    devices: Devices,
    loss: Loss | None = None,
    beside: AnyBackend | None = None,
) -> BitsetBackend: ...


def choose_backend(
    name: str,
    data: Bitsets | Table,
    min_leaf: int,
    depth: int,
    n_jobs: int | None,
    devices: Devices,
    loss: Loss | None = None,
    beside: AnyBackend | None = None,
) -> AnyBackend:
    """The named back end, or for "auto" the best that works.

    The default loss is counted errors. A `Table` has its own. `beside` is a back end of the same
    fit, which will also tell what this one has run on.
    """
    openers = {
        "cuda": lambda: _cuda(data, loss, min_leaf, devices),
        "cpu": lambda: _cpu(data, loss, min_leaf, n_jobs),
        "numpy": lambda: _numpy(data, loss, min_leaf, "numpy"),
    }
    if name != "auto":
        return openers[name]()
    runtime = None if _needs_host(loss) else _runtime_for(_work(data, loss, depth))
    try:
        cpu = openers["cpu"]()
    except BackendError as without_numba:
        try:
            if runtime:
                return openers["cuda"]()
        except BackendError as error:
            warn_once(f"gpuodt is using the CPU. {error}")
        warn_once(f"gpuodt is using its slower NumPy kernels. {without_numba}")
        return openers["numpy"]()
    if runtime is None:
        return cpu
    shape = data.data.ranks.shape if isinstance(data, Table) else (data.n_tests, data.n_rows)
    use = beside.use if isinstance(beside, Handover) else CardUse()
    warm_up = WarmUp(runtime, partial(_cuda, data, loss, min_leaf), devices)
    return Handover(cpu, warm_up, shape, use)


def announce(sweeper: object, next_seconds: float, all_seconds: float) -> None:
    """Tell of the next job and of all that lie ahead. For "auto", that is what starts a card."""
    if isinstance(sweeper, Handover | HandoverChildren | HandoverHistograms):
        sweeper.expect(next_seconds, all_seconds)


def open_subtree_search(
    backend: AnyBackend, data: Bitsets, rules: SearchRules, most_bytes: int
) -> SubtreeSearcher | None:
    """The compiled search that goes with a back end. None without Numba, or without room."""
    if backend.name == "numpy":
        return None
    try:
        from gpuodt.backends.cpu.deep.backend import CpuSearch, stack_bytes
    except (ImportError, OSError):  # a GPU needs no Numba
        return None
    fits = 4 * stack_bytes(data) <= most_bytes
    return CpuSearch(data, rules, _on_host(backend).streams, most_bytes) if fits else None


def open_children(
    backend: AnyBackend, tests: NDArray[np.int32], rows: NDArray[Any], most_bytes: int
) -> ChildSweeper | None:
    """For counted errors. `rows` is [answer, rank]. None for NumPy, or without room."""
    if isinstance(backend, Handover):
        on_cpu = open_children(backend.cpu, tests, rows, most_bytes)
        return HandoverChildren(backend, on_cpu, tests, rows) if on_cpu else None
    if backend.name == "cuda":
        from gpuodt.backends.cuda import CudaBackend

        assert isinstance(backend, CudaBackend)
        return backend.children(tests, rows)
    if backend.name != "cpu":
        return None
    from gpuodt.backends.cpu import CpuBackend
    from gpuodt.backends.cpu.children import CpuChildren, children_bytes

    assert isinstance(backend, CpuBackend)
    fits = children_bytes(backend, len(tests)) <= most_bytes
    return CpuChildren(backend, tests, rows) if fits else None


def open_histograms(
    backend: AnyBackend, data: Bitsets, sums: Sums | None
) -> HistogramSweeper | None:
    """For counted errors if there are no `sums`. None if Python scores the leaves."""
    if _needs_host(sums):
        return None
    if isinstance(backend, Handover):
        open_beside = partial(open_histograms, data=data, sums=sums)
        on_cpu = open_beside(backend.cpu)
        return HandoverHistograms(backend, on_cpu, open_beside) if on_cpu else None
    if backend.name == "numpy":
        return NumpyHistograms(data, sums)
    if backend.name == "cuda":
        from gpuodt.backends.cuda import CudaBackend
        from gpuodt.backends.cuda.histograms import CudaHistograms

        assert isinstance(backend, CudaBackend)
        return CudaHistograms(backend, data, sums)
    try:
        from gpuodt.backends.cpu.histograms.backend import CpuHistograms
    except (ImportError, OSError):  # a GPU needs no Numba
        return None
    return CpuHistograms(data, sums, backend.streams)


def open_moves(name: str, table: Table, n_jobs: int | None) -> BestMoves:
    """A walk for each axis is too little work for a card, so the host does it under any name."""
    if name != "numpy":
        with suppress(ImportError, OSError):  # a GPU needs no Numba
            from gpuodt.backends.cpu.cuts.moves import compiled_moves

            return compiled_moves(table, n_jobs)
    return partial(best_moves, table)


def _needs_host(loss: Loss | None) -> bool:
    return isinstance(loss, ByRows) or (isinstance(loss, Sums) and loss.leaf.kind == IN_PYTHON)


def _work(data: Bitsets | Table, loss: Loss | None, depth: int) -> float:
    """About the nanoseconds that one core takes for a search that prunes little."""
    if isinstance(data, Table):
        n_axes, n_rows = data.data.ranks.shape
        probes = (n_axes * sqrt(n_rows) / 2) ** min(max(depth - 1, 0), 8)
        return probes * n_axes * n_rows * (len(data.inputs) if data.labels is None else 0.1)
    tests = data.n_tests
    blocks = (2.0 * tests) ** min(max(depth - 4, 0), 8)
    triples = comb(tests + 1, min(max(depth - 1, 0), 3))
    each = data.n_classes - 1 + data.n_words / 16
    if isinstance(loss, Sums):
        each = (loss.channels - loss.first_input) * (6 + data.n_words / 2)
    if isinstance(loss, Sums) and loss.counted:
        each = 3 * loss.counted.data.n_classes + loss.counted.data.n_words / 16
    return blocks * triples * tests * each


def _runtime_for(work: float) -> Runtime | None:
    """CUDA's, if CuPy is installed and the work may be worth a card."""
    if work <= _TINY_JOB:
        return None
    from gpuodt.backends.cuda.devices import runtime

    return runtime if (runtime.is_warm or work > _SMALL_JOB) and runtime.installed() else None


def _on_host(backend: AnyBackend) -> AnyBackend:
    return backend.cpu if isinstance(backend, Handover) else backend


def _cuda(data: Bitsets | Table, loss: Loss | None, min_leaf: int, devices: Devices) -> AnyBackend:
    assert not _needs_host(loss)
    from gpuodt.backends import cuda

    if isinstance(data, Table):
        return cuda.CudaCuts(data, devices)
    if isinstance(loss, Sums) and loss.counted:
        return cuda.CudaShares(loss, min_leaf, devices)
    if isinstance(loss, Sums):
        return cuda.CudaSums(data, loss, min_leaf, devices)
    return cuda.CudaBackend(data, min_leaf, devices)


def _cpu(data: Bitsets | Table, loss: Loss | None, min_leaf: int, n_jobs: int | None) -> AnyBackend:
    if _needs_host(loss) and not (isinstance(loss, ByRows) and loss.deviations):
        return _numpy(data, loss, min_leaf, "cpu")
    try:
        import gpuodt.backends.cpu as cpu
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The cpu back end needs a working Numba ({error}). Try: pip install -U numba"
        ) from error
    if isinstance(data, Table):
        from gpuodt.backends.cpu.cuts import CpuCuts

        return CpuCuts(data, n_jobs)
    if isinstance(loss, ByRows) and loss.deviations:
        errors = cpu.compiled_deviations(*loss.deviations)
        return RowsBackend(loss, min_leaf, errors, "cpu", "compiled weighted medians")
    if isinstance(loss, Sums) and loss.counted:
        from gpuodt.backends.cpu.shares.backend import CpuShares

        return CpuShares(loss, min_leaf, n_jobs)
    if isinstance(loss, Sums):
        return cpu.CpuSums(data, loss, min_leaf, n_jobs)
    return cpu.CpuBackend(data, min_leaf, n_jobs)


def _numpy(data: Bitsets | Table, loss: Loss | None, min_leaf: int, name: str) -> AnyBackend:
    if isinstance(data, Table):
        return NumpyCuts(data)
    if isinstance(loss, ByRows):
        kernels = "NumPy weighted medians" if loss.deviations else _IN_PYTHON
        return RowsBackend(loss, min_leaf, loss.errors, name, kernels)
    if not isinstance(loss, Sums):
        return NumpyBackend(data, min_leaf)
    backend = NumpySums(data, loss, min_leaf)
    if _needs_host(loss):
        backend.name, backend.kernels = name, _IN_PYTHON
    return backend
