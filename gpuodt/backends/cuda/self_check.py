"""What a device must show at first use."""

from __future__ import annotations

import numpy as np

from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.signatures import LEAF_NAMES, Channels, Leaf, Parents, Rows, Table
from gpuodt.objectives import leaves


def probe(lane: Lane) -> None:
    value = np.array([7], np.int32)
    buffer = lane.upload(value)
    lane.launch("probe", (1, 1, 1), buffer)
    lane.download(buffer, value)
    if value[0] != 7 + sum(range(32)):
        raise RuntimeError("a test kernel gave a wrong answer")


def mma_agrees(mma: str, lane: Lane) -> bool:
    """Whether an MMA and __popc count random bits alike, in every register of a warp's block."""
    chunks, n, n_rows = 2, 64, 32
    bits = np.random.default_rng(0).integers(2**64, size=(chunks, n, 4), dtype=np.uint64)
    spans, steps, start = (lane.upload(np.array(two)) for two in ([0, 4 * chunks], [0, 1], [0, 1]))
    parents = Parents(lane.upload(bits, np.uint64), spans, lane.upload(np.array([n])), chunks, n, 1)
    counts = np.empty((2, n * n_rows), np.int32)
    for kernel, out in zip(("count_popc", f"count_{mma}"), counts, strict=True):
        table = Table(lane.zeros(out.nbytes), 0, n_rows, n, 1)
        rows = Rows(1, 0, 0, n_rows)
        lane.launch(kernel, (1, 1, 1), parents, Channels(steps, start, 1), rows, chunks, table)
        lane.download(table.cells, out)
    return bool(counts.any()) and np.array_equal(*counts)


def leaves_agree(lane: Lane) -> bool:
    """Whether each leaf function gives NumPy's bits. The scores are large enough to show them."""
    rng, n = np.random.default_rng(0), 512
    first, others = rng.integers(2**50, 2**51, n), rng.integers(-(2**51), 2**51, (3, n))
    first[0] = others[:, 0] = 0
    exposure = np.abs(others[0]) >> rng.integers(3, size=n)
    cases = {
        leaves.LEAST_SUM: (1.0, others),
        leaves.SQUARED: (64.0, np.vstack([first, others])),
        leaves.POISSON: (16.0, np.vstack([first, exposure, np.abs(others[1]) >> 2])),
    }
    found = np.empty(n, np.int64)
    for kind, (unit, sums) in cases.items():
        kernel, out = f"score_{LEAF_NAMES[kind]}", lane.allocate(found.nbytes)
        table = Table(lane.upload(sums, np.int64), 0, 1, n, len(sums))
        lane.launch(kernel, (blocks(kernel, n), 1, 1), table, Leaf(unit, 0), out)
        lane.download(out, found)
        expected = leaves.Leaf(kind, unit).scores(sums.astype(np.float64))
        if not np.array_equal(found, expected.astype(np.int64)):
            return False
    return True
