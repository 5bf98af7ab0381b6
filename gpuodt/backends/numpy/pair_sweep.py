"""A sweep in NumPy, one pair of tests at a time, for any way of costing leaves.

Errors are doubles that hold whole numbers, and infinite for a leaf that is too small.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from gpuodt.backends.protocol import ILLEGAL_TICKS, Stop, Subtrees, Sweep
from gpuodt.objectives.leaves import Reals


class Parent(Protocol):
    """One parent cover, with its tests by position."""

    def cells(self, a: int, b: int) -> Reals:
        """[answer to a, answer to b]: the errors of the pair's cells as leaves."""

    def triples(self, a: int, b: int) -> Reals:
        """[leaf / best stump, answer to a, answer to b, answer to i, i]: for each i > b."""


def sweep_pairs(job: Sweep, parents: Iterable[Parent], stop: Stop) -> Subtrees:
    errors = np.full((len(job.tests), 4, *job.shape[2:]), np.inf)
    top = np.zeros((len(job.tests), 4), np.int32)
    for parent, width, table, tops in zip(parents, job.n_tests.tolist(), errors, top, strict=True):
        n_b = min(width, job.shape[-1])
        for a in range(job.first, min(job.last, width)):
            for b in range(a + 1 if a else 0, n_b):
                stop.check()
                own = table[..., a, b]
                np.minimum(own, parent.cells(a, b), out=own)
                if b + 1 == width:
                    continue
                leaves, stumps = parent.triples(a, b)
                under_i = _join(leaves, stumps, 2)
                if not b:
                    options = np.column_stack([own[1:, 1, 1], under_i[:, 1, 1]])
                    tops[1:] = options.argmin(axis=1)
                np.minimum(own[1:], under_i.min(axis=-1), out=own[1:])
                for first, axis in ((a, 1), (b, 0))[: (b > 0) + (a > 0)]:
                    others = table[1:, :, :, first, b + 1 : width]
                    np.minimum(others, _join(leaves, stumps, axis), out=others)
    errors[:, :, 0, :, 0] = errors[:, :, :, 0, 0, 0] = np.inf
    sizes = slice(0 if job.sized else 3, 4)
    return Subtrees(errors[:, sizes].clip(max=ILLEGAL_TICKS).astype(np.int64), top[:, sizes])


def _join(leaves: Reals, stumps: Reals, axis: int) -> Reals:
    """The errors of a test over the two covers along `axis`, with 2, 3 and 4 leaves."""
    leaf_no, leaf_yes = leaves.take(0, axis), leaves.take(1, axis)
    no, yes = stumps.take(0, axis), stumps.take(1, axis)
    return np.stack([leaf_no + leaf_yes, np.minimum(leaf_no + yes, no + leaf_yes), no + yes])
