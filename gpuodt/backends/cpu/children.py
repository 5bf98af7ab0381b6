"""Every child of a node of depth 5, from one sweep of each set of four tests.

Four tests cut out the same sixteen covers in any order. So the children of test f sweep only the
triples that come after f, and each triple's stumps are kept, to be offered to it with f on top.
Scores are margins, and cells are ordered, as in `selection.py`.
"""

from __future__ import annotations

import threading
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.backend import CpuBackend, aligned
from gpuodt.backends.cpu.selection import place_of
from gpuodt.backends.cpu.simd import pointer
from gpuodt.backends.cpu.target import entry, inline
from gpuodt.backends.protocol import ILLEGAL, Child, ChildSweep, Stop, Sweep

# [answer to the child's test, a, b, 4 cells], for the positions past that test.
Margins = NDArray[np.int32]


def children_bytes(backend: CpuBackend, n_tests: int) -> int:
    """A table of triples, two for the margins in flight, and two for each thread and the caller."""
    tables = 32 * comb(n_tests + 2, 3) * (5 + 2 * backend.streams)
    return tables + backend.streams * backend.matrix_bytes(n_tests)


class CpuChildren:
    """Implements `ChildSweeper`."""

    def __init__(self, backend: CpuBackend, tests: NDArray[np.int32], rows: NDArray[Any]) -> None:
        self._backend, self._rows = backend, rows.astype(np.int32)
        self.streams, self.batch_seconds = backend.streams, backend.batch_seconds
        self.nbytes = children_bytes(backend, len(tests))
        self._tests = np.append(0, tests).astype(np.int32)
        self._width = width = len(self._tests)
        self._triples = np.full(8 * comb(width - 1, 3), -ILLEGAL, np.int32)  # subtrees of depth 2
        self._pairs = np.full((width, width, 4), -ILLEGAL, np.int32)  # of depth 3
        self._tops = np.zeros_like(self._pairs)  # the positions that head those
        self._lock, self._own = threading.Lock(), threading.local()

    def sweep(self, job: ChildSweep, stop: Stop) -> list[Margins]:
        width, found = self._width, []
        margins = np.empty((2, width, width, 4), np.int32)
        if (stumps := getattr(self._own, "stumps", None)) is None:
            stumps = self._own.stumps = [aligned(len(self._triples), np.int32) for _ in (0, 1)]
        for rank in range(job.first, job.last):
            first = rank + 2
            for answer in (0, 1) if first + 1 < width else ():
                itemset = np.array([[2 * self._tests[rank + 1] + answer]], np.int32)
                parent = itemset, self._tests[None], np.array([width], np.int32)
                part = Sweep(*parent, self._rows[answer, rank, None], 4, first, width, False)
                self._backend.sweep_margins(part, margins[answer], stumps[answer], stop)
            with self._lock:
                _offer_test(self._triples, *stumps, 8 * comb(width - first, 3))
            found.append(margins[:, first:, first:].copy())
        return found

    def settle(self, rank: int, margins: Margins) -> tuple[Child, Child]:
        best = np.empty((2, 4), np.int32)
        _settle(rank + 1, margins, self._triples, self._pairs, self._tops, best)
        no, yes = (
            Child((int(self._rows[answer, rank]) - margin) // 2, *self._tests[tops].tolist())
            for answer, (margin, *tops) in enumerate(best.tolist())
        )
        return no, yes


@entry
def _offer_test(triples: Any, no: Any, yes: Any, size: int) -> None:
    best, without, within = pointer(triples), pointer(no), pointer(yes)
    for at in range(size):
        best[at] = max(best[at], without[at] + within[at])


@inline
def _credit(pairs: Any, tops: Any, at: int, margin: int, top: int) -> None:
    if margin > pairs[at]:
        pairs[at], tops[at] = margin, top


@entry
def _settle(f: int, margins: Any, triples: Any, pairs: Any, tops: Any, best: Any) -> None:
    """Complete the triples that begin with f, and credit their pairs.

    For each answer to f, `best` gets the margin of depth 4, its top, and the tops of its two sides.
    """
    width, pair, top = len(pairs), pointer(pairs), pointer(tops)
    for a in range(f + 1, width):
        for b in range(a + 1, width):
            cube = triples[8 * place_of(width, f, a, b) :]
            for cell in range(4):
                for answer in range(2):
                    cube[2 * cell + answer] = max(
                        cube[2 * cell + answer], margins[answer, a - f - 1, b - f - 1, cell]
                    )
            for cell in range(4):
                spread = cell + (cell & 2)  # leaves room for the answer to a
                _credit(pair, top, 4 * (f * width + a) + cell, cube[cell] + cube[cell + 4], b)
                _credit(pair, top, 4 * (f * width + b) + cell, cube[spread] + cube[spread + 2], a)
                _credit(
                    pair, top, 4 * (a * width + b) + cell, cube[2 * cell] + cube[2 * cell + 1], f
                )
    for answer in range(2):
        best[answer, 0] = -ILLEGAL
        for other in range(1, width):
            no, step = 4 * (f * width + other) + answer, 2
            if other < f:
                no, step = 4 * (other * width + f) + 2 * answer, 1
            if other != f and pair[no] + pair[no + step] > best[answer, 0]:
                best[answer, 0], best[answer, 1] = pair[no] + pair[no + step], other
                best[answer, 2], best[answer, 3] = top[no], top[no + step]
