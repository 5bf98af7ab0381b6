"""For each test at the end of each path, the fewest errors of any tree that asks it there.

Side constraints only take trees away, so these bounds hold under them. A model that offers only the
choices up to some cap is small, and a tree that it lacks makes more errors than the cap.

A step is 2 * test for yes, and one more for no. A path's number has its steps as digits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice, product

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.cp.cover import MAX_TERMS, Offer
from gpuodt.methods.cp.instance import Instance

_MAX_CHOICES = 1 << 23
_MAX_WORK = 3 * 10**11  # choices times stored rows
_FIRST_CHOICES, _GROWTH = 500, 6
_CHUNK_CELLS = 1 << 17
_NEVER = 1 << 40  # the errors of what the minimum leaf size forbids


def is_affordable(instance: Instance, depth: int) -> bool:
    choices = (2 * len(instance.tests)) ** depth // 2
    return 0 < choices <= min(_MAX_CHOICES, _MAX_WORK // instance.bits.n_stored)


class Outlook:
    def __init__(self, instance: Instance, depth: int, poll: Callable[[], None]) -> None:
        self._instance, self._n_steps = instance, 2 * len(instance.tests)
        root = instance.totals([()])
        leaves = [root.sum(axis=1) - root.max(axis=1)]
        for level in range(depth - 1):
            leaves.append(np.concatenate(list(self._children(level, poll))).ravel())

        # By level: the best subtree [paths], and the best that begins with a test [paths, tests].
        self._inside: list[NDArray[np.int64]] = []
        self._through: list[NDArray[np.int64]] = []
        asking = np.concatenate([each.sum(axis=2) for each in self._children(depth - 1, poll)])
        for level in reversed(range(depth)):
            self._through.insert(0, asking)
            self._inside.insert(0, np.minimum(leaves[level], asking.min(axis=1)))
            if level:
                asking = self._inside[0].reshape(-1, self._n_steps // 2, 2).sum(axis=2)
        # Adding the best that the rest of the tree can do makes them bounds on whole trees.
        for level in range(1, depth):
            outside = self._through[level - 1].repeat(2) - self._inside[level]
            self._through[level] += np.where(self._inside[level] < _NEVER, outside, _NEVER)[:, None]

    def _children(self, level: int, poll: Callable[[], None]) -> Iterator[NDArray[np.int64]]:
        """[paths, tests, answer]: the errors of a leaf one step further, some paths at a time."""
        instance = self._instance
        steps = (instance.literals[:, None] ^ [0, 1]).ravel().tolist()
        paths = product(steps, repeat=level)
        size = max(1, _CHUNK_CELLS // max(len(steps), instance.bits.n_stored // 64))
        while chunk := list(islice(paths, size)):
            poll()
            whole, yes = instance.survey(chunk)
            # NumPy reduces a leading axis far faster than a short last one.
            sides = np.ascontiguousarray(np.moveaxis(np.stack([yes, whole - yes], axis=2), 3, 0))
            rows = sides.sum(axis=0)
            yield np.where(rows < instance.min_leaf, _NEVER, rows - sides.max(axis=0))

    def caps(self) -> Iterator[int]:
        """Rising caps, each with several times the last one's choices, while a model holds them."""
        legal = np.concatenate([each[each < _NEVER] for each in self._through])
        sizes = np.bincount(legal, minlength=1).cumsum()
        wanted, cap = _FIRST_CHOICES, -1
        while cap < len(sizes) - 1:
            least = np.searchsorted(sizes, sizes[cap] if cap >= 0 else 0, "right")
            cap = min(int(max(least, np.searchsorted(sizes, wanted, "right") - 1)), len(sizes) - 1)
            if sizes[cap] * self._instance.bits.n_classes > MAX_TERMS:
                return
            yield cap
            wanted = _GROWTH * sizes[cap]

    def beyond(self, cap: int) -> float:
        """The fewest errors of a tree with a choice above the cap; infinite if there is none."""
        least = min(int(each.min(where=each > cap, initial=_NEVER)) for each in self._through)
        return least if least < _NEVER else np.inf

    def offers(self, cap: int) -> Iterator[Offer]:
        places: list[tuple[int, int, tuple[int, ...]]] = [(0, 0, ())]
        for inside, through in zip(self._inside, self._through, strict=True):
            below = []
            for number, node, path in places:
                tests = np.flatnonzero(through[number] <= cap).tolist()
                yield Offer(node, path, tests, int(inside[number]))
                if through is not self._through[-1]:
                    below += [
                        (number * self._n_steps + 2 * f + no, 2 * node + 1 + no, (*path, f))
                        for f, no in product(tests, (0, 1))
                    ]
            places = below
