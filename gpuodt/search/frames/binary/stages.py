"""A whole search over a list of tests: the greedy start, the passes, and the tie rule's tree."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial

from gpuodt.backends import open_children
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import bounds, plan, ties
from gpuodt.search.batch import Answer, BlockRequest, block_seconds
from gpuodt.search.budget import OutOfTime
from gpuodt.search.cache import Choice, NodeBounds
from gpuodt.search.driver import Driver
from gpuodt.search.frames.binary import children, lattice
from gpuodt.search.frames.binary.deep import UNCOUNTED
from gpuodt.search.frames.binary.histogram_batch import AxisBatch
from gpuodt.search.frames.binary.histograms import Estimate
from gpuodt.search.frames.binary.space import BinarySpace
from gpuodt.search.frames.binary.strategies import STRATEGIES, needful_passes
from gpuodt.search.frames.binary.tuples import Tuples
from gpuodt.search.frames.protocol import Branch, Frame
from gpuodt.search.improver import Improver
from gpuodt.search.incumbent import QUICK_SECONDS, Incumbent
from gpuodt.search.node import INFINITE, UNLIMITED, Itemset, Node, both_sides

_QUICK_TRY_SECONDS = 0.01  # for the kernels, before any start
_FIRST_TURN, _TURN_GROWTH, _LONGEST_TURN = 0.01, 1.3, 1.0  # in seconds
_PROOF_TURNS = 3  # for each turn of the passes
# Of the time, for local search until it has nothing more to try. Leaf budgets are seldom proven.
_BUDGET_SHARE, _PRICED_SHARE = 0.75, 0.5
_CLUSTER_SHARE = 0.1  # no task is sent in a turn
_ESTIMATES_EXCEED = 2  # they are cautious, and most of a sweep's gain comes in its first half
_TIE_TRIES = 8  # the tie rule may take the compiled search this many times as long as the proof
_TIE_SECONDS = 2.0  # at least, for the tie rule after a proof that took no search


class BinaryStages:
    """Implements `Stages`."""

    def __init__(self, driver: Driver, incumbent: Incumbent, strategy: str) -> None:
        assert isinstance(driver.space, BinarySpace)
        self._driver, self._space, self._strategy = driver, driver.space, strategy
        self._budget, self._deep = driver.budget, driver.space.deep
        self._tried_seconds = 0.0  # of the kernels' work on the whole root, if that proved it
        self._incumbent, self._root = incumbent, incumbent.root
        self._choice: Choice | None = None  # of a root that is a block
        self._first_test = 0  # at the root of the tie rule's tree, if the proof has shown it
        self._winner: Frame | None = None  # the pass that found the best tree
        cover = self._root.cover
        self._floor = bounds.least_cost(cover.errors, cover.floor, self._space.prices)
        is_sparse = self._root.leaves or self._space.problem.split_penalty
        is_deep = self._root.depth > self._space.block_depth + 1
        self._improver = Improver(driver, incumbent) if is_sparse and is_deep else None

    def start(self) -> None:
        root, space, incumbent = self._root, self._space, self._incumbent
        space.histograms.resume(self._driver.saved)
        block = max(1, min(root.depth, space.block_depth))
        rows = root.cover.rows >> (root.depth - block) if root.depth else 0
        is_quick = block_seconds(space.backend, len(root.cover.tests), rows, block) < QUICK_SECONDS
        if (is_quick and root.is_block) or self._has_quick_children():
            incumbent.offer(incumbent.best)
            return
        if self._try_root(min(_QUICK_TRY_SECONDS, self._budget.time_limit / 32 + 1e-4)):
            return
        greedy = incumbent.grow(self._driver.budget.time_limit)
        # A histogram sweep of the root has better trees as soon as these blocks would.
        if self._improver or self._by_histograms():
            return
        # The search itself begins with the greedy tree's blocks, but shows no gain until the last.
        for depth in range(2, space.block_depth + (not is_quick)):
            if depth < root.depth and not incumbent.is_proven:
                greedy.improve(self._driver, depth, incumbent.offer)

    def prove(self) -> None:
        root, incumbent = self._root, self._incumbent
        if root.is_block:
            if not incumbent.is_proven:
                self._choice = self._solve_root()
            return
        self._deep.pace(self._budget.left())
        if not incumbent.is_proven:
            self._deep.expect(root, incumbent.best.upper)
        self._offer(NodeBounds(incumbent.best, incumbent.best.lower))  # the improver's time begins
        passes = STRATEGIES[self._strategy].passes(root, self._space.block_depth)
        limits = [limit for limit in passes if limit not in incumbent.passes]
        if self._strategy == "auto" and self._deep.suits(root) and self._deep.searches(root):
            return self._take_turns(limits[:-1])
        self._try_root(None)
        if not incumbent.is_proven and (estimate := self._by_histograms()):
            self._sweep_axes(estimate)
        elif (
            self._strategy == "auto" and not incumbent.is_proven and self._deep.shares_blocks(root)
        ):
            self._sweep_children()
        for limit in limits:
            self._search(limit, math.inf)

    def _has_quick_children(self) -> bool:
        """Whether their shared sweep proves the root as soon as a start would end."""
        root, deep = self._root, self._deep
        if self._strategy != "auto" or not deep.shares_blocks(root) or deep.searches(root):
            return False
        return children.seconds_for(self._space, root) < _QUICK_TRY_SECONDS

    def _by_histograms(self) -> Estimate | None:
        """For a root that one histogram sweep should take, and that should end it in time."""
        space, root = self._space, self._root
        if root.is_block:
            seconds = block_seconds(
                space.backend, len(root.cover.tests), root.cover.rows, root.depth
            )
        elif (root.depth, space.block_depth) == (children.DEPTH, children.DEPTH - 1):
            seconds = children.seconds_for(space, root)
        else:
            return None
        found = space.histograms.estimate(root, False, seconds)
        time = _ESTIMATES_EXCEED * space.backend.streams * self._budget.left()
        return found if found and found.seconds <= time else None

    def _sweep_axes(self, estimate: Estimate) -> None:
        """Between axes, a frame reads the children of the first-ranked tests off the table."""
        root, histograms, saved = self._root, self._space.histograms, self._driver.saved.blocks
        if not (tuples := histograms.parent) or tuples.grid != estimate.grid:
            before, tuples = tuples, Tuples(self._space, estimate.grid)
            self._driver.cache.make_room(tuples.nbytes - (before.nbytes if before else 0))
            histograms.parent = tuples
            if root.key in saved:
                tuples.restore(saved[root.key])
        request = BlockRequest(root, NO_BOUND, INFINITE, False, False, estimate.seconds, 0)
        axes, due = tuples.axes_of(root.cover.tests), 0.0
        while tuples.open_axis and not self._incumbent.is_proven:
            make = partial(AxisBatch, histograms, estimate, saved)
            self._driver.sweep([request], lambda _: None, make)
            if tuples.open_axis and self._budget.seconds() >= due:
                self._search(int((axes <= tuples.open_axis).argmax()) - 1, math.inf)
                due = self._budget.seconds() + _LONGEST_TURN

    def _sweep_children(self) -> None:
        """Frames find good trees sooner, so they get any search that may not end in time."""
        space, root, room = self._space, self._root, self._budget.memory.limit * 3 // 4
        tests, seconds = root.cover.tests, children.seconds_for(space, root)
        if seconds > space.backend.streams * self._budget.left() / 2:
            return
        rows = root.cover.sides[0][:, tests]
        if not (kernels := open_children(space.backend, tests, rows, room)):
            return

        def offer(answers: list[Answer]) -> None:
            ((_, entry, is_final),) = answers
            self._incumbent.offer(entry, entry.lower)
            if is_final:
                self._first_test = next(plan.codes(entry.plan))

        request = BlockRequest(root, self._incumbent.best.lower, INFINITE, False, False, seconds, 0)
        self._driver.cache.make_room(kernels.nbytes)
        try:
            self._driver.sweep([request], offer, partial(children.ChildrenBatch, space, kernels))
        finally:
            self._driver.cache.make_room(-kernels.nbytes)

    def _take_turns(self, limits: list[int]) -> None:
        """The passes find good trees early, but the compiled search seldom needs them to prove."""
        turn = _FIRST_TURN
        while not self._incumbent.is_proven:
            ends = self._budget.seconds() + turn
            while limits and self._search(limits[0], ends):
                del limits[0]
            if self._deep.keeps(self._root):
                self._try_root(_PROOF_TURNS * turn)
            else:
                self._search(UNLIMITED, self._budget.seconds() + _PROOF_TURNS * turn)
            turn = min(
                turn * _TURN_GROWTH, _LONGEST_TURN, max(self._budget.left() / 16, _FIRST_TURN)
            )

    def pick(self) -> tuple[plan.Places, bool]:
        root, best, greedy = self._root, self._incumbent.best, self._incumbent.greedy
        repeats = self._space.prices.repeatable
        if root.is_block:
            # Each subtree is the shallowest of the optimal ones, so no split of it is idle.
            choice = self._choice or self._solve_root()
            return ties.tree_of_block(self._driver, root, choice), not repeats
        limits = list(needful_passes(root, self._space.block_depth))
        if self._deep.filled and self._deep.filled.node.key == root.key:
            tree = lattice.first_tree(self._space, self._deep.filled, limits)
        elif best.lower < best.upper or not repeats:
            # The rule looks for costs that are equal to the last tick.
            tree = plan.unfold(best.plan)
        elif greedy and not root.leaves and greedy.best().upper == best.upper:
            tree = plan.unfold(greedy.skeleton())  # it spends no discrepancy, so the rule takes it
        elif self._first_test:
            blocks = dict.fromkeys(both_sides((), self._first_test), plan.stub_code(root.depth - 1))
            tree = {(): self._first_test} | blocks
        elif self._improver and best.upper <= self._floor:
            tree = self._first_tree_soon(limits) or plan.unfold(best.plan)
        else:
            tree = self._first_tree(best.upper, limits)
        return ties.fill_stubs(self._driver, tree), True

    def _try_root(self, seconds: float | None) -> bool:
        """Give the kernels one try at the whole problem, and say whether they proved it."""
        root, incumbent = self._root, self._incumbent
        known = NodeBounds(incumbent.best, incumbent.best.lower)
        if self._driver.goes_whole(root, known, INFINITE):
            incumbent.offer(incumbent.best)
            request = self._deep.request(root, known.proven, known.entry.upper, seconds)
            self._offer(self._driver.attempt(request, known))
            if incumbent.is_proven and self._deep.searches(root):
                self._tried_seconds = max(request.seconds, self._budget.seconds())
        return incumbent.is_proven

    def _search(self, discrepancies: int, ends: float) -> bool:
        """Work on one pass until that time, and say whether it is finished."""
        incumbent, (lower, upper, *_) = self._incumbent, self._incumbent.best
        if incumbent.is_proven:
            return False

        def watch(found: NodeBounds) -> bool:
            return self._offer(found) or (ends < math.inf and self._budget.seconds() >= ends)

        node = self._within(discrepancies)
        (found, _), frame = self._driver.solve(node, upper, lower, watch, self._strategy)
        if is_finished := found.lower >= incumbent.best.upper:
            incumbent.passes[discrepancies] = found.lower
            self._winner = frame if found.upper < upper else self._winner
        return is_finished

    def _offer(self, found: NodeBounds) -> bool:
        """Says whether only rounding is left to gain, which ends a pass."""
        incumbent = self._incumbent
        incumbent.offer(*found)
        if self._improver:
            share = _BUDGET_SHARE if self._root.leaves else _PRICED_SHARE
            self._improver.take_turn(share if self._driver.is_alone else _CLUSTER_SHARE)
            if frame := self._driver.root:
                frame.tighten(min(frame.bound, incumbent.best.upper))
        return incumbent.best.lower < incumbent.best.upper and incumbent.is_proven

    def _solve_root(self) -> Choice:
        lower = self._incumbent.best.lower
        (entry, _), _ = self._driver.solve(self._root, INFINITE, lower, self._offer, ties=True)
        assert entry.choice
        return entry.choice

    def _within(self, discrepancies: int) -> Node:
        return self._space.node(
            self._root.cover, self._root.depth, self._root.leaves, discrepancies
        )

    def _first_tree_soon(self, limits: list[int]) -> plan.Places | None:
        """Local search may reach the floor, which is its own proof, long before any pass would."""
        now = self._budget.seconds()
        ends = min(now + max(_TIE_SECONDS, 2 * now), self._budget.time_limit)
        with suppress(OutOfTime), self._budget.until(ends):
            return self._first_tree(self._incumbent.best.upper, limits)
        self._driver.abandon()
        return None

    def _first_tree(self, optimum: int, limits: list[int]) -> plan.Places:
        """The tests above the blocks, each the first that leads to an optimal tree.

        The proof pruned ties, so the plan that it ended on depends on the order of its work.
        """
        space, passes = self._space, self._incumbent.passes
        roots = [self._within(n) for n in limits if passes.get(n, NO_BOUND) <= optimum]
        # Unless a tree at the floor ended it, the proof left bounds that rule most branches out.
        self._deep.ties, self._deep.screens = True, optimum > self._floor
        if (
            self._tried_seconds
            and (found := self._first_tree_by_kernel(roots, optimum)) is not None
        ):
            return found
        if self._winner:
            self._driver.saved.frames[self._winner.node.key] = self._winner.save()
        tree: plan.Places = {}
        waiting = [(roots, optimum)]
        while waiting:
            nodes, cost = waiting.pop()
            cover, depth, leaves, _, is_block = nodes[0]
            if cost == space.prices.cost(cover.errors, 0):
                continue
            if is_block:
                tree[cover.itemset] = plan.stub_code(depth, leaves)
                continue
            branch = next(filter(None, (self._first_branch(node, cost) for node in nodes)))
            tree[cover.itemset] = branch.test
            below = UNLIMITED if space.any_depth and not leaves else depth - 1
            sides = space.survey(both_sides(cover.itemset, branch.test))
            for side, share, side_cost in zip(sides, branch.leaves, branch.costs, strict=True):
                waiting.append(([space.node(side, below, share, branch.discrepancies)], side_cost))
        return tree

    def _first_tree_by_kernel(self, roots: list[Node], optimum: int) -> plan.Places | None:
        """Within a limit on discrepancies, the compiled search keeps the first optimal tree."""
        answers: list[Answer] = []
        for root in roots:
            self._deep.screens |= root.discrepancies == UNLIMITED
            node = root.within(min(root.discrepancies, UNCOUNTED))
            # A quick try needs no thread, and what it solves stays in the table.
            for seconds in (_QUICK_TRY_SECONDS, max(1.0, _TIE_TRIES * self._tried_seconds)):
                request = self._deep.request(node, optimum, optimum + 1, seconds)
                self._driver.sweep([request], answers.extend, here=True)
                if (entry := answers[-1].entry).upper == optimum:
                    return self._above_blocks(plan.unfold(entry.plan))
                if entry.lower > optimum:
                    break
            else:
                break
        return None

    def _above_blocks(self, found: plan.Places) -> plan.Places:
        """The same tree with a stub for each block, since blocks have a rule of their own."""
        space, level = self._space, [self._root]
        tree: plan.Places = {}
        while level:
            below: dict[Itemset, int] = {}
            for cover, depth, *_, is_block in level:
                code = tree[cover.itemset] = (
                    plan.stub_code(depth) if is_block else found[cover.itemset]
                )
                for side in both_sides(cover.itemset, code) if code > 0 else ():
                    if found[side] != plan.LEAF_CODE:
                        below[side] = UNLIMITED if space.any_depth else depth - 1
            level = [
                space.node(cover, below[cover.itemset], 0) for cover in space.survey(list(below))
            ]
        return tree

    def _first_branch(self, node: Node, cost: int) -> Branch | None:
        _, frame = self._driver.solve(node, cost + 1, cost, ties=True)
        return frame.branch if frame else None
