"""A node's branches, bounded by the kernels' optima with no order on the leaves."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import BitsetBackend, Stop, Sweep
from gpuodt.methods.monotone.blocks import Node
from gpuodt.methods.monotone.order import Path, as_rows
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Loss
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem

_SWEPT = 3  # a sweep of this depth bounds all its branches at once
_QUICK_SECONDS = 0.02  # a longer sweep goes to another thread
_KEPT = 4096  # nodes in each cache


class Branch(NamedTuple):
    bound: float  # with the split's penalty
    test: int
    no: Node
    yes: Node
    yes_bound: float


class _Cover(NamedTuple):
    rows: int  # as the kernels count them
    tests: NDArray[Any]  # the legal ones, by falling merit
    leaf: float
    floor: float


class Bounds:
    """Costs are as in `Blocks`."""

    def __init__(
        self, backend: BitsetBackend, loss: Loss, problem: Problem, budget: Budget
    ) -> None:
        self._backend, self._loss, self._budget = backend, loss, budget
        self._min_leaf, self._penalty = problem.min_leaf, problem.split_penalty
        self._worth = loss.prices(0).unit  # of an error
        self._cover, self._sides = lru_cache(_KEPT)(self._survey), lru_cache(_KEPT)(self._bound)

    def tightened(self, node: Node) -> Node:
        """With no more depth than its rows and tests allow."""
        if node.depth <= _SWEPT:
            return node
        cover = self._cover(tuple(sorted(node.path)))
        depth = min(node.depth, len(cover.tests), cover.rows // self._min_leaf - 1)
        return Node.of(node.path, depth, node.leaves)

    def branches(self, node: Node) -> list[Branch]:
        """Each test with each way to share the leaves, by rising bound. The depth is at least 3."""
        tests, shares, sides = self._sides(node._replace(path=tuple(sorted(node.path))))
        found = zip(tests.tolist(), shares.tolist(), sides.tolist(), strict=True)
        return [
            Branch(no + yes + self._penalty, test, *_children(node, test, share), yes)
            for test, share, (no, yes) in found
        ]

    def _lower(self, node: Node) -> float:
        path = tuple(sorted(node.path))
        cover = self._cover(path)
        if node.depth != _SWEPT:
            return min(cover.leaf, cover.floor + self._penalty) if node.depth else cover.leaf
        sides = self._sides(node._replace(path=path))[2]
        return float(sides.sum(axis=1).min(initial=cover.leaf - self._penalty)) + self._penalty

    def _survey(self, path: Path) -> _Cover:
        self._budget.poll()
        rows, errors, merit, floor, _ = self._loss.sides(
            self._backend.survey(as_rows([path])).counts
        )
        tests = np.flatnonzero(rows[:, 0].min(axis=0) >= self._min_leaf)
        tests = tests[np.argsort(-merit[0, tests], kind="stable")].astype(np.int32)
        return _Cover(
            int(rows[1, 0, 0]), tests, *(self._worth * e for e in (errors[1, 0, 0], floor[0]))
        )

    def _bound(self, node: Node) -> tuple[NDArray[Any], NDArray[Any], Reals]:
        """By branch: its test, the leaves of its "no" side, and the bounds of both sides."""
        cover, shares = self._cover(node.path), np.zeros(1, np.intp)
        if node.leaves:
            most = min(node.leaves - 1, 1 << node.depth - 1)
            shares = np.arange(node.leaves - most, most + 1)
        places, shares = (
            np.arange(len(cover.tests)).repeat(len(shares)),
            np.tile(shares, len(cover.tests)),
        )
        tests = cover.tests[places]
        if node.depth == _SWEPT and len(tests):
            by_size = self._sweep(node, cover)
            # With no limit both indices are -1, which is the largest size.
            sides = np.column_stack(
                [by_size[shares - 1, 0, places], by_size[node.leaves - shares - 1, 1, places]]
            )
        else:
            pairs = map(partial(_children, node), tests.tolist(), shares.tolist())
            lower = [self._lower(self.tightened(child)) for pair in pairs for child in pair]
            sides = np.array(lower).reshape(-1, 2)
        rising = sides.sum(axis=1).argsort(kind="stable")
        return tests[rising], shares[rising], sides[rising]

    def _sweep(self, node: Node, cover: _Cover) -> Reals:
        """[most leaves, answer, test]: the best subtree of depth 2 on each side."""
        self._budget.poll()
        tests, sized = np.append(np.int32(0), cover.tests), bool(node.leaves or self._penalty)
        counts = np.array([len(tests)], np.int32), np.array([cover.rows], np.int32)
        job, stop = Sweep(as_rows([node.path]), tests[None], *counts, _SWEPT, 0, 1, sized), Stop()
        run = partial(self._backend.sweep, job, stop)
        seconds = len(tests) ** 2 / 2 * self._backend.triple_seconds(len(tests), cover.rows)
        errors, _ = run() if seconds < _QUICK_SECONDS else self._budget.call(run, stop.set)
        self._budget.work += job.n_subtrees
        costs = errors[0, :, 1, :, 0, 1:] * self._worth
        return np.minimum.accumulate(costs + self._penalty * np.arange(len(costs))[:, None, None])


def _children(node: Node, test: int, share: int) -> tuple[Node, Node]:
    no = Node.of((*node.path, 2 * test), node.depth - 1, share)
    return no, Node.of((*node.path, 2 * test + 1), node.depth - 1, node.leaves - share)
