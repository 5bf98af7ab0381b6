"""From a plan to a finished tree: stubs by the tie rule, no idle split, and rows counted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from gpuodt.search import plan
from gpuodt.search.cache import Choice, Shares, shallow_entry
from gpuodt.search.driver import Driver
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import Itemset, Node, as_array, both_sides
from gpuodt.search.result import Nodes

_ITEMSETS_PER_CALL = 512
_POLL_DEPTH = 8


class _Stub(NamedTuple):
    itemset: Itemset
    depth: int
    leaves: int
    tied: dict[int, Shares] | None = None  # as in `Choice.below`


def fill_stubs(driver: Driver, tree: plan.Places) -> plan.Places:
    """Put in the place of each stub the subtree that the tie rule picks."""
    stubs = [_Stub(at, *plan.read_stub(code)) for at, code in plan.walk(tree) if code < 0]
    return _fill(driver, tree, stubs)


def tree_of_block(driver: Driver, root: Node, choice: Choice) -> plan.Places:
    tree: plan.Places = {}
    return _fill(driver, tree, _split(driver.space, tree, root, choice))


def _fill(driver: Driver, tree: plan.Places, stubs: list[_Stub]) -> plan.Places:
    """Level by level, with one survey for each. It ranks the tests, and so settles the ties."""
    space = driver.space
    while stubs := [stub for stub in stubs if stub.depth > 0]:
        covers = space.survey([stub.itemset for stub in stubs])
        chosen, unknown = [], []
        for cover, (_, depth, leaves, tied) in zip(covers, stubs, strict=True):
            node = space.node(cover, 2 if tied == {} else depth, leaves)
            if tied:
                test = next(test for test in cover.tests.tolist() if test in tied)
                chosen.append((node, Choice(test, 3, tied[test])))
            else:
                unknown.append(node)
        # A stopped search has only two levels left to work out, and that must need no cluster.
        here = all(node.depth <= 2 for node in unknown)
        for node, entry in zip(
            unknown, driver.solve_blocks(unknown, ties=True, here=here), strict=True
        ):
            assert entry.choice is not None
            chosen.append((node, entry.choice))
        stubs = [stub for node, choice in chosen for stub in _split(space, tree, node, choice)]
    return tree


def _split(space: Space, tree: plan.Places, node: Node, choice: Choice) -> list[_Stub]:
    test, depth, shares, below = choice
    tree[node.cover.itemset] = test or plan.LEAF_CODE
    if not test:
        return []
    sides = both_sides(node.cover.itemset, test)
    if depth == 2 and node.leaves == 3:
        shares = _place_one_stump(space, sides)
    return list(map(_Stub, sides, (depth - 1,) * 2, shares, below or (None, None)))


def _place_one_stump(space: Space, sides: Sequence[Itemset]) -> Shares:
    no, yes = (
        space.prices.cost(cover.errors, 0)
        - shallow_entry(space.node(cover, 1, 0), space.prices).upper
        for cover in space.survey(sides)
    )
    return (2, 1) if no > yes else (1, 2)


def drop_idle_splits(space: Space, tree: plan.Places, poll: Callable[[], None]) -> None:
    """Replace splits by one of their own subtrees, from the top, while that costs nothing."""
    while tree.get((), 0) > 0:
        # For each split: its leaves with only the "no" subtree, only the "yes" one, and both.
        trials: dict[Itemset, list[list[Itemset]]] = defaultdict(lambda: [[], [], []])
        for leaf in [itemset for itemset, code in plan.walk(tree) if code < 0]:
            if len(leaf) > _POLL_DEPTH:
                poll()
            for level, literal in enumerate(leaf):
                trial = trials[above := leaf[:level]]
                trial[2].append(leaf)
                trial[literal % 2].append(above + leaf[level + 1 :])
        itemsets = list({items: 0 for trial in trials.values() for part in trial for items in part})
        errors: dict[Itemset, int] = {}
        for at in range(0, len(itemsets), _ITEMSETS_PER_CALL):
            poll()
            part = itemsets[at : at + _ITEMSETS_PER_CALL]
            errors.update(zip(part, space.leaf_errors(part), strict=True))

        lifted: plan.Places = {}
        waiting: list[Itemset] = [()]
        while waiting:
            if (itemset := waiting.pop()) in trials:
                *alone, whole = (
                    (space.prices.cost(sum(map(errors.__getitem__, part)), len(part)), len(part))
                    for part in trials[itemset]
                )
                sides = both_sides(itemset, tree[itemset])
                if min(alone) < whole:
                    kept = plan.walk(tree, sides[alone.index(min(alone))])
                    lifted |= {itemset + at[len(itemset) + 1 :]: code for at, code in kept}
                else:
                    waiting += sides
        if not lifted:
            return
        tree.update(lifted)


def count_rows(space: Space, tree: plan.Places) -> tuple[Nodes, int]:
    """The finished tree and its errors, counted afresh from the data."""
    itemsets, codes, children = plan.as_arrays(space.place_cuts(tree))
    pairs = children.tolist()
    leaves = [itemset for itemset, (no, _) in zip(itemsets, pairs, strict=True) if no < 0]
    totals = space.backend.totals(as_array(leaves))
    of_leaves, counts = totals.astype(np.int64).tolist(), [[0]] * len(pairs)
    for at in reversed(range(len(pairs))):
        no, yes = pairs[at]
        counts[at] = of_leaves.pop() if no < 0 else list(map(add, counts[no], counts[yes]))
    nodes = Nodes(space.data.sources(np.maximum(codes, 0)), children, np.array(counts, np.int64))
    return nodes, sum(space.loss.leaf_errors(totals).tolist())
