"""The tie rule for a shallow tree, given the best trees of each size below any path."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuodt.backends.shallow.protocol import SPLITS

Path = tuple[int, ...]  # literals: twice the test, plus the answer


class Top(NamedTuple):
    """The fewest errors within a depth and a size, and the first test at the top of such a tree."""

    leaves: int
    errors: int
    rank: int
    test: int


# From a path and a depth to the sizes that no shallower tree can have. Depth 0 is the leaf. A size
# may be left out if no tree of it beats all the shallower ones of at most that size.
Tops = Callable[[Path, int], Iterable[Top]]


def first_tree(
    tops: Tops, depth: int, leaves: int, error: int, split: int, evenly: bool
) -> tuple[list[int], int]:
    """The tests of the tree by heap number, and its cost.

    Of equally good ways to share the leaves, the first gives "no" the fewest. With `evenly`, as
    over every threshold, the most even way comes before that.
    """

    def best(path: Path, depth: int, leaves: int) -> tuple[int, int, int, int]:
        return min(
            (top.errors * error + (top.leaves - 1) * split, level, top.rank, top.test)
            for level in range(min(depth, leaves - 1) + 1)
            for top in tops(path, level)
            if top.leaves <= leaves
        )

    tests, optimum = [-1] * SPLITS, best((), depth, leaves)[0]
    waiting: list[tuple[int, Path, int, int]] = [(0, (), depth, leaves)]
    while waiting:
        node, path, depth, leaves = waiting.pop()
        _, depth, _, test = best(path, depth, leaves)
        if not depth:
            continue
        tests[node], half, leaves = test, 2 ** (depth - 1), min(leaves, 2**depth)
        no, yes = (*path, 2 * test), (*path, 2 * test + 1)
        _, _, share = min(
            (
                best(no, depth - 1, share)[0] + best(yes, depth - 1, leaves - share)[0],
                evenly * abs(2 * share - leaves),
                share,
            )
            for share in range(max(1, leaves - half), min(leaves - 1, half) + 1)
        )
        waiting.append((2 * node + 1, no, depth - 1, share))
        waiting.append((2 * node + 2, yes, depth - 1, leaves - share))
    return tests, optimum
