"""Hold a back end's trees to their definition, one cell at a time."""

from dataclasses import astuple
from functools import cache

import numpy as np

from gpuodt.backends.protocol import Blocks, Stop
from gpuodt.search.node import INFINITE


def random_blocks(rng, sweep, whole_ticks=False):
    """The same parents, with a price or a limit on leaves if the sweep is by size."""
    count = len(sweep.tests)
    is_priced, is_limited = [(1, 0), (0, 1), (1, 1)][rng.integers(3)] if sweep.sized else (0, 0)
    error = 1 if whole_ticks or not is_priced else int(rng.integers(1, 4))
    split = is_priced * int(rng.integers(1, 4) << 30 * whole_ticks * rng.integers(2))
    leaves = is_limited * rng.integers(sweep.depth + 1, 2**sweep.depth, count)
    bounds = np.full(count, -INFINITE), np.full(count, INFINITE)
    return Blocks(*astuple(sweep), error, split, leaves, *bounds, sweep.depth == 4)


def check_trees(backend, job, errors, top):
    """`errors` and `top` are the true table of the sweep."""
    trees = backend.solve(job, Stop())
    for parent in range(len(job.tests)):
        block = _Block(job, errors[parent], top[parent], int(job.n_tests[parent]))
        for size in range(job.n_sizes):
            limit = size + 1 if job.leaves[0] else 0
            cost, depth, tests, leaves, tied = block.best(limit)
            assert (trees.cost[parent, size], trees.depth[parent, size]) == (cost, depth)
            assert trees.tests[parent, size].tolist() == tests
            assert (trees.leaves[parent, size].tolist() if limit else [0] * 7) == leaves
            if job.ties and limit == job.leaves[parent]:
                assert trees.tied[parent].tolist() == tied


class _Block:
    """A limit of 0 leaves is none."""

    def __init__(self, job, errors, top, width):
        self.job, self.errors, self.top, self.width = job, errors.tolist(), top.tolist(), width
        self.seconds = cache(self.seconds)

    def by_size(self, limit, say_a, say_b, a, b):
        if a > b:
            say_a, say_b, a, b = say_b, say_a, b, a
        return [
            table[say_a][say_b][a][b] * self.job.error + size * self.job.split
            for size, table in enumerate(self.errors[: limit or 4])
        ]

    def split(self, limit, most, side):
        """The least cost over `side(answer, limit)`, and the leaves of "no" and "yes"."""
        limit = min(limit, 2 * most)
        shares = [(no, limit - no) for no in range(1, limit) if max(no, limit - no) <= most]
        options = [
            (side(0, no) + side(1, yes) + self.job.split, no, yes)
            for no, yes in (shares if limit else [(0, 0)])
        ]
        return min(options, default=(INFINITE, 0, 0))

    def seconds(self, a, say_a, limit):
        """The side of a under each second test, of which 0 is none."""
        return [(min(self.by_size(limit, 1, say_a, 0, a)), 0, 0)] + [
            self.split(limit, 4, lambda say, n, b=b: min(self.by_size(n, say_a, say, a, b)))
            for b in range(1, self.width)
        ]

    def best(self, limit):
        cost, top = min(zip(self.by_size(limit, 1, 1, 0, 0), self.top, strict=False))
        best = cost, 2, top, 0, 0
        for a in range(1, self.width if self.job.depth > 2 else 0):
            three = self.split(limit, 4, lambda say, n, a=a: min(self.by_size(n, 1, say, 0, a)))
            best = min(best, (three[0], 3, a, *three[1:]))
            if self.job.depth == 4:
                four = self.split(limit, 8, lambda say, n, a=a: min(self.seconds(a, say, n))[0])
                best = min(best, (four[0], 4, a, *four[1:]))
        cost, depth, top, *shares = best
        tests, leaves = [top, 0, 0], [limit, *shares, 0, 0, 0, 0]
        tied = [[0] * self.job.tests.shape[1] for _ in shares]
        for say, share in enumerate(shares if depth == 4 else ()):
            options = self.seconds(top, say, share)
            firsts = [b for b, option in enumerate(options) if option[0] == min(options)[0]]
            tests[1 + say], leaves[3 + 2 * say : 5 + 2 * say] = firsts[0], options[firsts[0]][1:]
            for b in firsts if firsts[0] else ():
                tied[say][b] = 1 + options[b][1]
        return cost, depth, tests, leaves, tied
