"""A tree that grows best-first: each step makes the one split that lowers its impurity most."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuodt.data.features import Test
from gpuodt.data.grower import Grower
from gpuodt.methods.top_down.cuts import TIE, Counts, Rows, Scanner


@dataclass(eq=False, slots=True)
class Branch:
    """Not a `Plan`, whose places are whole paths: this tree may be as deep as it has rows."""

    counts: Counts  # the weight of each class
    depth: int  # levels left below it; negative for no limit
    rows: Rows | None  # only a leaf keeps them
    split: tuple[Test, Branch, Branch] | None = None  # with the child for yes, then for no

    @property
    def errors(self) -> int:
        """As a leaf."""
        return int(self.counts.sum() - self.counts.max())

    def walk(self) -> Iterator[Branch]:
        """Level by level."""
        branches = [self]
        for branch in branches:
            yield branch
            branches += branch.split[1:] if branch.split else ()

    def leaves(self) -> list[Branch]:
        return [branch for branch in self.walk() if not branch.split]

    def cost(self) -> tuple[int, int]:
        """The errors of its subtree, then the leaves."""
        leaves = self.leaves()
        return sum(leaf.errors for leaf in leaves), len(leaves)


class Growth:
    """`poll` may raise at any time, and leaves every tree whole."""

    def __init__(self, scanner: Scanner, poll: Callable[[], None]) -> None:
        self.scanner, self.poll = scanner, poll

    def leaf(self, rows: Rows, depth: int) -> Branch:
        return Branch(self.scanner.counts(rows), depth, rows)

    def split(self, leaf: Branch, test: Test) -> tuple[Branch, Branch]:
        assert leaf.rows is not None
        answers = self.scanner.answers(test, leaf.rows)
        yes, no = (self.leaf(leaf.rows[side], leaf.depth - 1) for side in (answers, ~answers))
        leaf.split = test, yes, no
        leaf.rows = None
        return yes, no

    def grow(
        self, leaves: list[Branch], splits: int, go_on: Callable[[Branch], bool] | None = None
    ) -> None:
        """Make up to so many more `splits`, or all if that is negative. No gain is too small.

        `go_on` hears of each split, and says whether to make another.
        """
        grower = Grower(leaves, lambda new: map(self._best_split, new), splits, TIE)
        for leaf, test in grower:
            grower.new_leaves += self.split(leaf, test)
            if go_on and not go_on(leaf):
                break

    def _best_split(self, leaf: Branch) -> tuple[float, Test] | None:
        assert leaf.rows is not None
        may_split = leaf.depth and len(leaf.rows) >= 2 * self.scanner.min_leaf and leaf.errors
        return self.scanner.best(leaf.rows, self.poll) if may_split else None

    def gain(self, branch: Branch) -> float:
        assert branch.split
        whole, yes, no = (
            float(self.scanner.potential(each.counts)) for each in (branch, *branch.split[1:])
        )
        return max(0.0, whole - yes - no)
