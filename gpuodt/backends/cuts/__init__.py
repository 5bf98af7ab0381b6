"""The back ends for every cut of `Ranks`, and the choice among them."""

from __future__ import annotations

import math

from gpuodt.backends import first_that_works, load_compiled
from gpuodt.backends.cuts.numpy_backend import NumpyCuts
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutBackend


def choose_cut_backend(
    name: str, table: Table, depth: int, n_jobs: int | None, devices: tuple[int, ...] | None
) -> CutBackend:
    def on_cuda() -> CutBackend:
        from gpuodt.backends.cuda.cuts import CudaCuts

        return CudaCuts(table, devices)

    def on_cpu() -> CutBackend:
        backend: CutBackend = load_compiled("cuts").CpuCuts(table, n_jobs)
        return backend

    n_axes, n_rows = table.data.ranks.shape
    probes = (n_axes * math.sqrt(n_rows) / 2) ** min(max(depth - 1, 0), 8)
    each = 0.1 if table.labels is not None else 1.0 * len(table.inputs)
    work = probes * n_axes * n_rows * each
    return first_that_works(name, work, on_cuda, on_cpu, lambda: NumpyCuts(table))
