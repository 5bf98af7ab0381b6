"""Ways to propose a better subtree. Each shows its subtrees to the size frontiers, which judge."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gpuodt.data.grower import Grower
from gpuodt.objectives.errors import Errors
from gpuodt.search import plan
from gpuodt.search.batch import block_seconds
from gpuodt.search.cache import Entry
from gpuodt.search.driver import Driver
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import Cover, Itemset, Node, as_array, both_sides
from gpuodt.search.size_frontiers import SizeFrontiers, subplan

_SPLITS_A_STEP = 64
_CUTS_PROBED = 12  # of an axis, by a search over every threshold

# What may go on either side of a new test: a leaf, the old subtree, or one of its two sides.
_LEAF, _WHOLE, _NO, _YES = range(4)


def grow(
    frontiers: SizeFrontiers,
    tops: Sequence[Itemset],
    splits: int,
    top: Itemset = (),
    by_entropy: bool = False,
) -> Iterator[None]:
    """Grow CART's subtrees at legal places, by so many splits in all. It yields between steps.

    Entropy takes the place of the objective's own merit only where surveys count classes.
    """
    space = frontiers.space
    by_entropy = by_entropy and space.tells_sides and isinstance(space.loss, Errors)

    def best_splits(leaves: list[Itemset]) -> list[tuple[float, int] | None]:
        best = partial(_by_entropy, space) if by_entropy else _by_merit
        covers = frontiers.covers(leaves)
        return [best(cover) if frontiers.node(cover).depth else None for cover in covers]

    grower, stumps = Grower(tops, best_splits, splits), []
    for chosen in grower.batches(min(1 + splits // 8, _SPLITS_A_STEP)):
        stumps += [(itemset, plan.split(test, plan.LEAF, plan.LEAF)) for itemset, test in chosen]
        grower.new_leaves += [side for split in chosen for side in both_sides(*split)]
        if len(stumps) >= _SPLITS_A_STEP:
            frontiers.add(stumps, top)
            stumps = []
            yield
    frontiers.add(stumps, top)


def _by_merit(cover: Cover) -> tuple[float, int]:
    return cover.gain, int(cover.tests[0])


def _by_entropy(space: Space, cover: Cover) -> tuple[float, int]:
    counts = space.backend.survey(as_array([cover.itemset])).counts[0]
    yes = counts[np.append(0, cover.tests)][:, counts[0] > 0].astype(np.float64)
    sides = np.stack([yes[0] - yes, yes])  # [answer, test, class], with no split as test 0
    entropy = -(
        sides * np.log(np.maximum(sides, 1) / np.maximum(sides.sum(2, keepdims=True), 1))
    ).sum((0, 2))
    best = int(entropy[1:].argmin())
    return entropy[0] - entropy[best + 1], int(cover.tests[best])


def exact_seconds(frontiers: SizeFrontiers, node: Node) -> float:
    """A rough time to solve a node."""
    space, n_tests = frontiers.space, len(node.cover.tests)
    seconds = block_seconds(
        space.backend, n_tests, node.cover.rows, min(max(node.depth, 1), space.block_depth)
    )
    roots = n_tests * (1 if space.tells_sides else _CUTS_PROBED)
    return seconds * math.prod([roots] * (node.depth - space.block_depth))


def solve(
    frontiers: SizeFrontiers, driver: Driver, wanted: Sequence[tuple[Itemset, Node]], top: Itemset
) -> None:
    """Add the optimal subtree of each node at its place."""
    found: list[tuple[Itemset, plan.Plan]] = []
    while wanted:
        # A stub's cost may be known without its test, which only a search for ties then names.
        nodes = [node for _, node in wanted if node.is_block]
        blocks = iter(driver.solve_blocks(nodes, ties=bool(found)))
        stubs = []
        for itemset, node in wanted:
            frontiers.seconds += exact_seconds(frontiers, node)
            entry = next(blocks) if node.is_block else _solve_frame(driver, node)
            tree = _with_its_top(entry)
            found.append((itemset, tree))
            places = plan.unfold(tree, itemset).items()
            stubs += [(at, *plan.read_stub(code)) for at, code in places if code < 0]
        stubs = [stub for stub in stubs if stub[1] >= 2]  # a frontier begins with the best stump
        covers = frontiers.covers([at for at, _, _ in stubs])
        wanted = [
            (at, frontiers.node(cover, depth, leaves))
            for cover, (at, depth, leaves) in zip(covers, stubs, strict=True)
        ]
    frontiers.add(found, top)


def _solve_frame(driver: Driver, node: Node) -> Entry:
    return driver.solve(node, driver.look_up(node).entry.upper).bounds.entry


def _with_its_top(entry: Entry) -> plan.Plan:
    if len(entry.plan) == len(plan.LEAF) and entry.choice and entry.choice.test:
        return plan.split(entry.choice.test, plan.LEAF, plan.LEAF)
    return entry.plan


def retest(
    frontiers: SizeFrontiers, tree: plan.Places, itemset: Itemset, leaf_price: float
) -> tuple[Itemset, plan.Plan] | None:
    """The best new test for a split of `tree`, over parts of its old subtree, if that gains.

    This replaces a test, puts a new one above it, or drops it. `leaf_price` is what a leaf is
    worth elsewhere in the tree. It needs `Space.tells_sides`.
    """
    space, level = frontiers.space, len(itemset)
    leaves = [at for at, code in plan.walk(tree, itemset) if code < 0]
    leaves.sort(key=lambda at: at[level] % 2)
    n_no = sum(at[level] % 2 == 0 for at in leaves)
    # Without the old test, the leaves of either side part all the rows of the split.
    widened = [at[:level] + at[level + 1 :] for at in leaves]
    sides = np.array([cover.sides for cover in frontiers.covers([itemset, *leaves, *widened])])
    rows, errors = sides[:, 0], sides[:, 1].astype(np.float64)
    errors[rows < space.min_leaf] = np.inf
    errors[rows == 0] = 0  # that leaf is dropped
    sizes = np.array([1, len(leaves), n_no, len(leaves) - n_no])
    parts = np.add.reduceat(errors, sizes.cumsum() - sizes) * space.prices.error
    parts += sizes[:, None, None] * (space.prices.split + leaf_price)  # [part, answer, test]
    now = parts[_WHOLE, 1, 0]
    if max(map(len, leaves)) >= frontiers.root.depth:
        parts[_WHOLE] = np.inf
    scores = parts[:, None, 0] + parts[None, :, 1]
    scores[..., 0] = np.inf
    no, yes, test = map(int, np.unravel_index(scores.argmin(), scores.shape))
    alone = _NO + int(parts[_NO:, 1, 0].argmin())
    if min(scores[no, yes, test], parts[alone, 1, 0]) >= now:
        return None
    plans = [
        plan.LEAF,
        *(subplan(tree, at) for at in (itemset, *both_sides(itemset, tree[itemset]))),
    ]
    if parts[alone, 1, 0] <= scores[no, yes, test]:
        return itemset, plans[alone]
    return itemset, plan.split(test, plans[no], plans[yes])
