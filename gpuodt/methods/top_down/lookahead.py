"""Choose each split again, from the top, by the exact best subtree of a few levels.

The tree that plain growth made is the incumbent. At each node the exact subtree is completed by
plain growth, and takes the place of what was there unless it ends with more errors. Errors
therefore never rise, and a stop at any time leaves a whole tree.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuodt import search
from gpuodt.data.bitsets import MAX_TESTS, check_size, pack
from gpuodt.data.effort import auto_size
from gpuodt.data.features import Test
from gpuodt.methods.top_down.cuts import Cuts, Rows
from gpuodt.methods.top_down.growth import Branch, Growth
from gpuodt.objectives.classes import Misclassification
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result

_MIN_TESTS = 64


@dataclass
class Lookahead:
    growth: Growth
    levels: int
    max_thresholds: int | str | None
    options: SearchOptions
    last: Result | None = None  # of the latest exact subtree
    subtrees: int = 0

    def improve(
        self, root: Branch, max_leaves: int | None, listen: Callable[[int], object]
    ) -> None:
        """`listen` hears of the errors that each change saves."""
        scanner = self.growth.scanner
        spare = max_leaves - root.cost()[1] if max_leaves else 0
        nodes = deque([(root, np.arange(len(scanner.labels)))])
        while nodes:
            branch, rows = nodes.popleft()
            errors, leaves = branch.cost()
            if leaves == 1 or (errors, leaves) == (0, 2):
                continue
            rival = self._rival(branch, rows, leaves + spare if max_leaves else None)
            if rival and (cost := rival.cost()) <= (errors, leaves):
                branch.split = rival.split
                spare += leaves - cost[1]
                listen(errors - cost[0])
            assert branch.split
            test, yes, no = branch.split
            answers = scanner.answers(test, rows)
            nodes += [(yes, rows[answers]), (no, rows[~answers])]
        if max_leaves:
            self.growth.grow(root.leaves(), spare)

    def _rival(self, branch: Branch, rows: Rows, max_leaves: int | None) -> Branch | None:
        """The exact subtree, grown on to the same limits. None if no subtree beats the leaf."""
        growth, scanner = self.growth, self.growth.scanner
        levels = self.levels if branch.depth < 0 else min(self.levels, branch.depth)
        # The present splits are among the tests, so the exact subtree is at least as good.
        top = (each for each in branch.walk() if each.depth > branch.depth - levels)
        tests = sorted({*self._tests(rows, levels), *(b.split[0] for b in top if b.split)})
        answers = np.zeros((len(rows), -(-len(tests) // 8)), np.uint8)
        for byte in range(answers.shape[1]):
            growth.poll()
            bits = [scanner.answers(test, rows) for test in tests[8 * byte : 8 * byte + 8]]
            answers[:, byte] = np.packbits(bits, axis=0, bitorder="little")[0]

        classes, labels = np.unique(scanner.labels.take(rows), return_inverse=True)
        problem = Problem(levels, scanner.min_leaf, max_leaves=max_leaves)
        if scanner.weights is None:
            data = pack(answers, len(tests), labels, len(classes))
        else:
            weights = scanner.weights.take(rows).astype(np.float64)
            objective = Misclassification(labels.astype(np.uint8), len(classes), weights)
            data, problem = (
                objective.pack(answers, len(tests)),
                replace(problem, objective=objective),
            )
        nodes, self.last = search.solve(data, problem, replace(self.options, verbose=False))
        self.subtrees += self.last.subtrees
        if not self.last.optimal:
            growth.poll()
        if not nodes.n_splits:
            return None

        made = {0: growth.leaf(rows, branch.depth)}
        for node in np.flatnonzero(nodes.test >= 0).tolist():
            if node not in made:
                continue
            parent, own_rows = made[node], made[node].rows
            sides = growth.split(parent, tests[nodes.test[node]])
            # The kernels know no minimum weight, so a split of theirs may have to be taken back.
            if min(side.counts.sum() for side in sides) < scanner.min_weight:
                parent.split, parent.rows = None, own_rows
            else:
                no, yes = nodes.children[node].tolist()
                made[yes], made[no] = sides
        leaves = made[0].leaves()
        growth.grow(leaves, max_leaves - len(leaves) if max_leaves else -1)
        return made[0] if made[0].split else None

    def _tests(self, rows: Rows, levels: int) -> Iterator[Test]:
        """Cuts of this node's own rows, so that deep nodes get cuts as fine as the root's."""
        scanner = self.growth.scanner
        if self.max_thresholds != "auto":
            chosen = [
                (cuts, _spread(cuts, int(self.max_thresholds or len(cuts.gain)), len(rows)))
                for cuts in scanner.scan(rows, self.growth.poll)
            ]
            check_size(0, sum(len(kept) for _, kept in chosen), 0)
            return (cuts.test(at) for cuts, kept in chosen for at in kept.tolist())
        # The kernels' work goes with a power of the tests. So every level of the tree costs alike.
        size = auto_size(len(scanner.labels), scanner.n_classes, levels, scanner.min_leaf)
        size = max(_MIN_TESTS, int(size * (len(rows) / len(scanner.labels)) ** (1 / levels)))
        most = np.minimum([f.n_values if f.ordered else size for f in scanner.features], len(rows))
        each = _fair_share(most - 1, size)
        found: list[tuple[float, Test]] = []
        for cuts in scanner.scan(rows, self.growth.poll):
            kept = _spread(cuts, each if levels > 1 else 2, len(rows))
            found += zip((-cuts.gain[kept]).tolist(), map(cuts.test, kept.tolist()), strict=True)
        return (test for _, test in sorted(found)[: MAX_TESTS - 2**levels])


def _fair_share(wishes: NDArray[np.intp], room: int) -> int:
    """The greatest cap on each wish that keeps their sum within `room`; at least 2."""
    caps = np.arange(2, room + 1)
    fits = np.minimum(wishes[:, None], caps).sum(axis=0) <= room
    return int(caps[fits].max(initial=2))


def _spread(cuts: Cuts, each: int, n_rows: int) -> NDArray[np.intp]:
    """Up to `each` cuts a feature: the best by gain, the best by errors, and quantiles."""
    starts = np.flatnonzero(np.diff(cuts.feature, prepend=-1))
    sizes = np.diff(starts, append=len(cuts.feature))
    keep = np.repeat(sizes <= each, sizes)
    for first, size in zip(starts[sizes > each], sizes[sizes > each], strict=True):
        own = slice(first, first + size)
        picks = [cuts.gain[own].argmax(), cuts.errors[own].argmin()][:each]
        order = cuts.rows[own].argsort(kind="stable")
        quantiles = np.arange(1, each - 1) * n_rows / max(each - 1, 1)
        places = np.searchsorted(cuts.rows[own][order], quantiles).clip(max=size - 1)
        keep[first + np.append(picks, order[places])] = True
    return np.flatnonzero(keep)
