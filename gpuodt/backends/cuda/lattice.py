"""The lattice on one device: a launch for each wave of lines, then one download of all costs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.lane import FETCH_BYTES_PER_SECOND, Lane, blocks
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.signatures import Axes, Cells, Pricing
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.leaves import Leaf

_COUNTED = -1  # in the place of a leaf function's kind
# Cautious times, from instruction counts: for a split or a channel on one multiprocessor, and for
# the host to sort and send a line.
_STEP_SECONDS, _LINE_SECONDS = 1e-9, 1e-8


def fill(resident: Resident, job: Fill, stop: Stop) -> NDArray[Any]:
    lattice = job.lattice
    costs = np.empty((lattice.n_layers, lattice.width), lattice.cost_type)
    kernel, (kind, unit) = f"fill_{costs.itemsize}", _leaf(lattice)
    pricing = Pricing(job.min_leaf, job.error, job.split, job.illegal, unit, kind)
    # The lines that may go between two looks at `stop`.
    step = int(resident.tuning.launch_seconds * lattice.n_lines / _seconds(resident, lattice)) + 1

    def work(_: Effort, lane: Lane) -> None:
        axes, queued = _upload_axes(lane, lattice), 0
        cells = Cells(
            lane.allocate(costs.nbytes),
            lane.allocate(_sums_bytes(lattice)),
            lane.upload(job.line_sums(), costs.dtype.type),
            lane.upload(np.zeros(1) if job.starts is None else job.starts, np.int64),
            job.starts is not None,
            lattice.channels,
        )
        for wave in lattice.waves():
            for lines in (wave[at : at + step] for at in range(0, len(wave), step)):
                if (queued := queued + len(lines)) > step:
                    lane.synchronize()
                    queued = len(lines)
                stop.check()
                grid = blocks(kernel, 32 * len(lines)), 1, 1
                lane.launch(kernel, grid, axes, cells, pricing, lane.upload(lines), len(lines))
        lane.download(cells.costs, costs)

    resident.run(lambda _: Effort(0, _device_bytes(lattice)), work, urgent=False)
    return costs


def effort(resident: Resident, lattice: Lattice) -> Effort | None:
    if _device_bytes(lattice) > resident.budget or lattice.n_lines >= 2**31 - 1:
        return None
    host = 1e-3 + lattice.n_lines * _LINE_SECONDS + lattice.nbytes / FETCH_BYTES_PER_SECOND
    return Effort(host + _seconds(resident, lattice), lattice.nbytes + 24 * lattice.n_lines)


def _leaf(lattice: Lattice) -> tuple[int, float]:
    assert lattice.leaf is None or isinstance(lattice.leaf, Leaf)
    return lattice.leaf or (_COUNTED, 0.0)


def _seconds(resident: Resident, lattice: Lattice) -> float:
    splits = lattice.n_layers * (lattice.width * lattice.line_splits + lattice.axes[-1].n_splits)
    steps = splits + lattice.n_lines * lattice.width * (lattice.channels + 4 * bool(lattice.leaf))
    return steps * _STEP_SECONDS / resident.device.card.multiprocessors


def _sums_bytes(lattice: Lattice) -> int:
    return lattice.n_lines * lattice.channels * lattice.width * lattice.cost_type.itemsize


def _device_bytes(lattice: Lattice) -> int:
    return lattice.nbytes + _sums_bytes(lattice) + 4 * lattice.n_lines


def _upload_axes(lane: Lane, lattice: Lattice) -> Any:
    *across, within = lattice.axes
    atoms = np.array([axis.n_atoms for axis in across])
    by_height = np.searchsorted(within.height, range(within.height[-1] + 2))
    tables = map(lane.upload, (*lattice.tables(), atoms, by_height))
    return Axes(*tables, len(across), len(by_height) - 1)
