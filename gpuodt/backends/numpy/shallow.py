"""Shallow fits by matrix products, a sample at a time."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import ILLEGAL, Stop
from gpuodt.backends.shallow.protocol import NODES, Fits, Trees
from gpuodt.backends.shallow.rule import Path, Top, first_tree
from gpuodt.objectives.errors import purity

Whole = NDArray[np.int64]

_CELLS = 1 << 20  # of the counts of triples that are held at once


class NumpyShallow:
    """A `ShallowBackend`."""

    name, kernels = "numpy", "NumPy matrix products"
    streams, batch_seconds = 1, 0.05

    def seconds(self, steps: float) -> float:
        return 1e-3 + 1e-7 * steps

    def solve(self, job: Fits, stop: Stop) -> Trees:
        return job.in_parts(1, lambda part: _solve(part, stop))


def _solve(job: Fits, stop: Stop) -> Trees:
    sample, out = _Sample(job, stop), Trees.blank(len(job.sample), job.sizes.shape[1])
    tops = cache(sample.tops)
    for fit, limits in enumerate(job.limits.tolist()):
        tests, out.cost[fit] = first_tree(tops, *limits, evenly=False)  # type: ignore[misc]
        out.tests[fit] = tests
        paths: dict[int, Path] = {0: ()}
        for node in range(1, NODES):
            parent, answer = divmod(node - 1, 2)
            if tests[parent] >= 0:
                paths[node] = (*paths[parent], 2 * tests[parent] + answer)
        for node, path in paths.items():
            out.counts[fit, node] = list(map(len, sample.cover(path)))
    out.n_tests[:] = sample.n_distinct
    return out


class _Sample:
    """A cover is a matrix for each class: its rows' answers, after a column of ones."""

    def __init__(self, job: Fits, stop: Stop) -> None:
        self._min_leaf, self._stop = job.min_leaf, stop
        answers = np.unpackbits(job.answers[job.rows], 1, job.n_tests, "little")
        turned = np.packbits(answers ^ answers[0], axis=0).T
        self.n_distinct = len({column.tobytes() for column in turned if column.any()})
        whole = np.ones((len(answers), job.n_tests + 1), "f4" if len(answers) < 2**24 else "f8")
        whole[:, 1:] = answers
        self._whole = [whole[job.labels == label] for label in range(job.sizes.shape[1])]

    def cover(self, path: Path) -> list[NDArray[Any]]:
        cover = self._whole
        for test, answer in (divmod(literal, 2) for literal in path):
            cover = [rows[rows[:, test + 1] == answer] for rows in cover]
        return cover

    def tops(self, path: Path, depth: int) -> list[Top]:
        cover = self.cover(path)
        counts = np.array([rows.sum(axis=0) for rows in cover], np.int64)
        if depth == 0:
            return [Top(1, int(counts[:, 0].sum() - counts[:, 0].max()), 0, -1)]
        sides = _sides(counts)
        ranked = (-purity(sides, sides.sum(axis=0))).argsort(kind="stable")
        errors = _join(self._below(cover, counts, depth - 1))[depth - 1 :, ranked]
        return [
            Top(leaves, int(by_test[rank]), rank, int(ranked[rank]) - 1)
            for leaves, by_test in enumerate(errors, depth + 1)
            if by_test[rank := int(by_test.argmin())] < ILLEGAL
        ]

    def _below(self, cover: list[NDArray[Any]], counts: Whole, depth: int) -> Whole:
        """[at most 1, 2, ... leaves, answer, test]: the fewest errors on each side of each test."""
        if depth == 0:
            return self._leaves(_sides(counts))[None]
        pairs = np.array([rows.T @ rows for rows in cover], np.int64)
        if depth == 1:
            return self._stumps(pairs)
        width = pairs.shape[-1]
        errors, step = np.empty((4, 2, width), np.int64), max(1, _CELLS // (8 * pairs.size))
        for first in range(0, width, step):
            self._stop.check()
            tests = range(first, min(first + step, width))
            inside = [[rows[rows[:, test] > 0] for test in tests] for rows in cover]
            yes = np.array([[rows.T @ rows for rows in each] for each in inside], np.int64)
            stumps = self._stumps(np.stack([pairs[:, None] - yes, yes], axis=1))
            some = errors[..., first : first + step]
            some[0], some[1:] = stumps[0, 1, ..., 0], _join(stumps).min(axis=-1)
        return np.minimum.accumulate(errors)

    def _stumps(self, pairs: Whole) -> Whole:
        """From [classes, ..., test, test] to [leaf / stump, answer, ..., test]."""
        within = np.stack([pairs[..., :1, :] - pairs, pairs], axis=1)
        leaves = self._leaves(within[..., 0])
        stumps = self._leaves(_sides(within)).sum(axis=0).min(axis=-1)
        return np.stack([leaves, np.minimum(leaves, stumps)])

    def _leaves(self, counts: Whole) -> Whole:
        rows = counts.sum(axis=0)
        return np.where(rows < self._min_leaf, ILLEGAL, rows - counts.max(axis=0))


def _sides(counts: Whole) -> Whole:
    """From [classes, ..., test] to [classes, answer, ..., test]."""
    return np.stack([counts[..., :1] - counts, counts], axis=1)


def _join(sides: Whole) -> Whole:
    """From [at most 1, 2, ... leaves, answer, ...] to [at most 2, 3, ... leaves, ...]."""
    no, yes = sides.swapaxes(0, 1)
    joined = np.full((2 * len(no) - 1, *no.shape[1:]), ILLEGAL, np.int64)
    for size, errors in enumerate(no):
        part = joined[size : size + len(yes)]
        np.minimum(part, errors + yes, out=part)
    return joined
