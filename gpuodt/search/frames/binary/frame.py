"""An open node over a list of tests: which children of its `Recurrence` go next."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuodt.search import bounds
from gpuodt.search.batch import Answer, BlockRequest
from gpuodt.search.cache import Entry, NodeBounds
from gpuodt.search.frames.binary.recurrence import Recurrence, Slot
from gpuodt.search.frames.binary.strategies import STRATEGIES, depth_first
from gpuodt.search.frames.protocol import Branch, Context, Frame, FrameState, Space, Wave
from gpuodt.search.node import INFINITE, UNLIMITED, Node, extend

_FRAME_BYTES, _PLAN_BYTES = 4096, 512
_DEEP_WAVE = 4
# Frames this near the root give both children of a branch a *glance* before proving either: a
# search with no discrepancies, for a quick tree.
_GLANCE_LEVELS = 3


class BinaryFrame(Frame):
    """With `ties`, `bound` must be one more than the node's optimum."""

    def __init__(
        self, space: Space, node: Node, known: NodeBounds, bound: int, strategy: str, ties: bool
    ) -> None:
        super().__init__(node, bound, strategy, ties)
        self._space, self._policy = space, STRATEGIES[strategy].policy
        similarity = "similarity" not in space.bounds_off
        self._children = Recurrence(node, known, space.prices, space.min_leaf, similarity)
        self._depth_below = UNLIMITED if space.any_depth and not node.leaves else node.depth - 1
        self._has_blocks = self._depth_below <= space.block_depth
        avoidable = node.cover.errors - node.cover.floor
        self._is_priced = not self._has_blocks and bounds.price_binds(
            avoidable, node.depth, space.prices
        )
        shape = self._children.upper.shape
        self._surveyed: dict[Slot, Node] = {}  # children that need a frame of their own
        self._glances: set[Slot] = set()
        # One sweep serves every share of the leaves, so they wait together.
        self._waiting = np.zeros((*shape[:2], 1), np.bool_)
        self._sent = np.zeros(shape, np.bool_)  # has been to the kernels
        self._visits = np.zeros(shape, np.int32)
        self._last_needed: tuple[object, int, NDArray[np.bool_]] = None, 0, self._sent

    @property
    def bounds(self) -> NodeBounds:
        return NodeBounds(self._children.best, self._children.proven)

    @property
    def branch(self) -> Branch | None:
        children = self._children
        if not (reached := children.branch_upper < self.bound).any():
            return None
        rank, share = divmod(int(reached.argmax()), reached.shape[1])
        leaves, costs = children.shares[:, share].tolist(), children.upper[:, rank, share].tolist()
        return Branch(int(children.tests[rank]), tuple(leaves), tuple(costs), self._left(rank))

    @property
    def is_done(self) -> bool:
        return not self._needed().any()

    @property
    def nbytes(self) -> int:
        children = self._children
        covers = (1 + len(self._surveyed)) * (self.node.cover.sides.nbytes * 2 + _PLAN_BYTES)
        plans = len(children.plans) * (_PLAN_BYTES + len(children.best.plan))
        return _FRAME_BYTES + 5 * children.upper.nbytes + covers + plans

    def share_done(self) -> float:
        proven = self._children.child_proven
        dead = proven[0] + proven[1] + self._space.prices.split >= self._cutoff()
        return float(np.mean(dead | (proven >= self._children.upper)))

    def review_children(self) -> list[Frame]:
        needed, cutoff, spent = self._needed(), self._cutoff(), []
        for slot, child in self.open.items():
            if not needed[slot] or (slot in self._glances and child.is_done):
                self._glances.discard(slot)
                spent.append(child)
            elif slot not in self._glances:
                child.tighten(self._children.child_bound(slot, cutoff))
        return spent

    def next_wave(self, context: Context) -> Wave | None:
        free = self._needed() & ~self._waiting
        if not (slots := self._choose(context, free)):
            return None
        if slots[0] not in self.open and slots[0] not in self._surveyed:
            return Wave(self._survey(context, slots))
        slot = self._glance_first(slots[0], free)
        wave = Wave(child=self.open[slot]) if slot in self.open else self._open(context, slot)
        self._visits[slot] += 1
        return wave

    def on_blocks(self, answers: Sequence[tuple[Slot, Answer]]) -> None:
        for slot, answer in answers:
            self._waiting[slot[:2]] = not answer.is_final
        self._children.learn([(slot, each.request.node, each.bounds) for slot, each in answers])

    def on_child(self, slot: Slot, child: Frame) -> None:
        children, (entry, proven) = self._children, child.bounds
        if slot in self._glances:
            entry = entry._replace(lower=proven)
        if (
            entry.lower > children.lower[slot]
            or entry.upper < children.upper[slot]
            or proven > children.child_proven[slot]
        ):
            children.learn([(slot, child.node, NodeBounds(entry, proven))])

    def set_waiting(self, slot: Slot, waits: bool) -> None:
        self._waiting[slot[:2]] = waits

    def needs(self, slot: Slot) -> bool:
        return bool(self._needed()[slot[:2]].any())

    def save(self) -> FrameState:
        children = self._children
        return {
            "lower": children.lower.ravel().tolist(),
            "proven": children.child_proven.ravel().tolist(),
            "plans": [
                [*slot, entry.upper, entry.plan.hex(), entry.discrepancies]
                for slot, entry in children.plans.items()
            ],
        }

    def restore(self, state: FrameState) -> None:
        children = self._children
        for name, known in (("lower", children.lower), ("proven", children.child_proven)):
            np.maximum(known, np.reshape(state[name], known.shape), out=known)
        for answer, rank, share, cost, tree, discrepancies in state["plans"]:
            children.plans[answer, rank, share] = Entry(0, cost, bytes.fromhex(tree), discrepancies)
            children.upper[answer, rank, share] = cost
        children.update()

    def _cutoff(self) -> int:
        """Only trees cheaper than this are of use."""
        if self.ties:
            return self.bound
        if "upper" in self._space.bounds_off:
            return INFINITE
        return min(self.bound, self._children.best.upper)

    def _needed(self) -> NDArray[np.bool_]:
        children, cutoff = self._children, self._cutoff()
        seen, seen_cutoff, needed = self._last_needed
        if seen is children.branch_lower and seen_cutoff == cutoff:
            return needed
        needed = children.unsolved(cutoff)
        if children.best.lower >= cutoff:
            needed[:] = False
        elif self.ties and (reached := children.branch_upper < cutoff).any():
            needed.reshape(2, -1)[:, reached.argmax() :] = False
        self._last_needed = children.branch_lower, cutoff, needed
        return needed

    def _left(self, rank: int) -> int:
        """The discrepancies that a test leaves to its children."""
        limit = self.node.discrepancies
        return limit if limit == UNLIMITED else limit - rank

    def _choose(self, context: Context, free: NDArray[np.bool_]) -> list[Slot]:
        """The next wave: one child from each of the first few branches."""
        policy = self._policy
        if policy is not depth_first and context.budget.memory.is_crowded:
            # Finishing what is open frees memory, and needs no more than one path of frames.
            if started := [slot for slot in self.open if free[slot]]:
                return started[:1]
            policy = depth_first
        priority, claim = policy(self._children, self._visits)
        branches = np.flatnonzero(free[0] | free[1])
        if priority is not None:
            branches = branches[priority.flat[branches].argsort(kind="stable")]
        ranks, shares = np.divmod(branches, n_shares := free.shape[2])
        if self._has_blocks or any(child.is_away for child in self.open.values()):
            # A child whose sibling is in flight may turn out not to be needed, so it goes last.
            order = (self._waiting[0] | self._waiting[1])[ranks, 0].argsort(kind="stable")
            ranks, shares = ranks[order], shares[order]
        size = _DEEP_WAVE
        if self._has_blocks:
            cover, n_waiting = self.node.cover, math.inf if self.level else len(ranks) / n_shares
            size = context.wave_size(len(cover.tests), cover.rows, self.node.leaves > 0, n_waiting)
        ranks, shares = ranks[: size * n_shares], shares[: size * n_shares]
        if self._is_priced and policy is depth_first:
            claim = -claim  # the cheaper child's cost tightens the bound on the other
        if self._space.backend_for(relaxed=True) is not self._space.backend:
            claim = claim + INFINITE * ~self._sent  # both children get the quick bound first
        claim = np.where(free, claim, -INFINITE)[:, ranks, shares]
        answers = (claim[1] > claim[0]).astype(np.intp)
        return list(zip(answers.tolist(), ranks.tolist(), shares.tolist(), strict=True))

    def _survey(self, context: Context, slots: list[Slot]) -> list[tuple[Slot, BlockRequest]]:
        """Meet a wave of children: recall what the cache knows, and return the blocks to send."""
        space, children = self._space, self._children
        if not self._has_blocks:
            slots = [(answer, rank, share) for _, rank, share in slots for answer in (0, 1)]
            slots = [slot for slot in slots if slot not in self._surveyed and slot not in self.open]
        sides = list(dict.fromkeys(slot[:2] for slot in slots))
        itemset, tests = self.node.cover.itemset, children.tests.tolist()
        found = space.survey([extend(itemset, tests[rank], answer) for answer, rank in sides])
        covers, met = dict(zip(sides, found, strict=True)), []
        for slot in slots:
            answer, rank, share = slot
            leaves = int(children.shares[answer, share])
            node = space.node(covers[answer, rank], self._depth_below, leaves, self._left(rank))
            met.append((slot, node, context.look_up(node, int(children.child_proven[slot]))))
        children.learn(met)

        blocks: dict[bytes, tuple[Slot, BlockRequest]] = {}
        for slot, node, _ in met:
            if children.lower[slot] >= children.upper[slot]:
                continue
            if not node.is_block:
                self._surveyed[slot] = node
            elif not self._waiting[slot[0], slot[1], 0] and (key := node.key) not in blocks:
                request = space.request(node, int(children.child_proven[slot]))
                if not (self._sent[slot] or key in context.cache.entries):
                    request = self._relax(request)
                self._waiting[slot[:2]] = self._sent[slot] = True
                blocks[key] = slot, request
        return list(blocks.values())

    def _relax(self, exact: BlockRequest) -> BlockRequest:
        if self._space.backend_for(relaxed=True) is self._space.backend:
            return exact
        relaxed = self._space.request(exact.node, exact.lower, relaxed=True)
        return relaxed if bounds.relaxation_pays(exact.seconds, relaxed.seconds) else exact

    def _glance_first(self, slot: Slot, free: NDArray[np.bool_]) -> Slot:
        """Once a child has had its glance, the sibling gets one before the proof goes on."""
        sibling = (1 - slot[0], *slot[1:])
        if slot in self.open or not self._visits[slot] or not free[sibling]:
            return slot
        return sibling if sibling in self._glances or self._wants_glance(sibling) else slot

    def _wants_glance(self, slot: Slot) -> bool:
        return (
            self.level < _GLANCE_LEVELS
            and self.node.discrepancies == UNLIMITED
            and slot in self._surveyed
            and not self._visits[slot]
            and not self._space.suits_kernel(self._surveyed[slot])
        )

    def _open(self, context: Context, slot: Slot) -> Wave:
        """A frame for a child that has been surveyed, unless a kernel is to try it first."""
        if is_glance := self._wants_glance(slot):
            self._glances.add(slot)
            node, bound = self._surveyed[slot].within(0), INFINITE
        else:
            node, bound = self._surveyed[slot], self._children.child_bound(slot, self._cutoff())
        known = context.look_up(node, int(self._children.child_proven[slot]))
        if not (is_glance or self._sent[slot]) and context.goes_whole(node, known, bound):
            self._waiting[slot[:2]] = self._sent[slot] = True
            lower, cutoff = int(self._children.lower[slot]), min(bound, known.entry.upper)
            self._children.learn([(slot, node, known)])
            return Wave([(slot, self._space.request(node, max(lower, known.entry.lower), cutoff))])
        if not is_glance:
            del self._surveyed[slot]
        child = BinaryFrame(self._space, node, known, bound, self.strategy, False)
        child.stays = is_glance
        return Wave(child=self.adopt(slot, child))
