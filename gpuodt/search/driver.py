"""The one loop of every search: take a wave from a frame, send it, and apply the answers.

It knows frames and executors by their protocols alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import bounds, plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, MakeBatch
from gpuodt.search.budget import Budget
from gpuodt.search.cache import Cache, Entry, NodeBounds, shallow_entry
from gpuodt.search.executors.protocol import Executor, Owner
from gpuodt.search.frames.protocol import Frame, Space
from gpuodt.search.node import UNLIMITED, Node
from gpuodt.search.snapshot import Snapshot

# A snapshot takes the frames nearest the root only, so that it holds up no time limit or Ctrl-C.
# This leaves out nothing but a wide best-first frontier.
_SNAPSHOT_BYTES = 1 << 24

# Hears of a node's bounds after each step, and ends the search of it by returning True.
Watch = Callable[[NodeBounds], bool | None]


class Solved(NamedTuple):
    bounds: NodeBounds
    frame: Frame | None  # None for a block


class Driver:
    """Solves nodes of one `Space`. Between steps it polls the budget, which may raise."""

    def __init__(
        self, space: Space, cache: Cache, budget: Budget, executor: Callable[[Owner], Executor]
    ) -> None:
        self.space, self.cache, self.budget = space, cache, budget
        self.root: Frame | None = None
        self.saved = Snapshot()  # frames and blocks that wait to be reached again
        self.executor = executor(self)

    @property
    def is_alone(self) -> bool:
        """Whether all its work is done in this process."""
        return self.executor.local is self.executor

    def look_up(self, node: Node, proven: int = NO_BOUND) -> NodeBounds:
        """What is known about a node without searching it."""
        prices, cover = self.space.prices, node.cover
        if node.depth <= 1:
            entry = shallow_entry(node, prices)
            return NodeBounds(entry, entry.lower)
        proven = max(proven, bounds.least_cost(cover.errors, cover.floor, prices))
        entry = Entry(proven, prices.cost(cover.errors, 0), plan.LEAF)
        if unrestricted := self.cache.get(node.within(UNLIMITED).key):
            proven = max(proven, unrestricted.lower)
            if unrestricted.discrepancies <= node.discrepancies:
                entry = entry.merge(unrestricted)
            entry = entry._replace(lower=proven)
        if node.discrepancies < UNLIMITED and (restricted := self.cache.get(node.key)):
            entry = entry.merge(restricted)
        return NodeBounds(entry, proven)

    def solve(
        self,
        node: Node,
        bound: int,
        proven: int = NO_BOUND,
        watch: Watch = lambda _: False,
        strategy: str = "dfs",
        ties: bool = False,
    ) -> Solved:
        """Work on a node until it is solved, or shown to cost `bound`.

        If `watch` ends the work sooner, the next call for this node goes on from there.
        """
        if node.is_block:
            (entry,) = self.solve_blocks(
                [node], proven, bound, ties, lambda got: watch(NodeBounds(got[0], got[0].lower))
            )
            solved = Solved(NodeBounds(entry, entry.lower), None)
        else:
            known = self.look_up(node, proven)
            if not ties and self.goes_whole(node, known, bound):
                cutoff = min(bound, known.entry.upper)
                known = self.attempt(self.space.request(node, known.entry.lower, cutoff), known)
                if watch(known) or known.entry.lower >= min(bound, known.entry.upper):
                    return Solved(known, None)
            frame = self.space.frame(node, known, bound, strategy, ties)
            self.search(frame, watch)
            if not frame.is_done:
                self.resume(self.snapshot())
            self.abandon()
            solved = Solved(frame.bounds, frame)
        watch(solved.bounds)
        return solved

    def attempt(self, request: BlockRequest, known: NodeBounds) -> NodeBounds:
        """Give a kernel of this process one try at a node that is no block."""
        answers: list[Answer] = []
        self.sweep([request], answers.extend, here=True)
        entry, proven = answers[-1].bounds
        return NodeBounds(known.entry.merge(entry), max(known.proven, proven))

    def search(self, root: Frame, watch: Watch) -> None:
        """Work on a frame until it is done or `watch` ends that. It is left open."""
        self.root = root
        self._admit(root)
        while not root.is_done:
            self.budget.poll()
            if not (self.executor.feed() and self._advance(root)):
                self.executor.collect()
            if watch(root.bounds):
                break

    def solve_blocks(
        self,
        nodes: Sequence[Node],
        proven: int = NO_BOUND,
        bound: int | None = None,
        ties: bool = False,
        watch: Callable[[list[Entry]], object] = lambda _: None,
        here: bool = False,
    ) -> list[Entry]:
        """`watch` gets the best trees after each sweep. `here` keeps the work in this process."""
        entries = [self.look_up(node, proven).entry for node in nodes]
        requests = {}
        for at, (node, entry) in enumerate(zip(nodes, entries, strict=True)):
            cutoff = entry.upper + 1 if bound is None else bound
            cutoff = cutoff if ties else min(cutoff, entry.upper)
            if entry.choice is None and (ties or entry.lower < cutoff):
                requests[at] = self.space.request(node, entry.lower, cutoff, ties)
        places = {id(request): at for at, request in requests.items()}

        def on_answers(answers: list[Answer]) -> None:
            for request, entry, _ in answers:
                entries[places[id(request)]] = entry.merge(entries[places[id(request)]])
            watch(entries)

        if requests:
            self.sweep(list(requests.values()), on_answers, here=here)
        return entries

    def sweep(
        self,
        requests: Sequence[BlockRequest],
        on_answers: Callable[[list[Answer]], None],
        make: MakeBatch | None = None,
        here: bool = False,
    ) -> None:
        """Run blocks to their end, while no frame is open."""
        executor = self.executor.local if here else self.executor
        executor.add(requests, _Waiter(on_answers), partial(self._batch, make=make))
        while executor.batches:
            self.budget.poll()
            executor.feed()
            executor.collect()
        executor.clear()

    def abandon(self) -> None:
        """Stop the kernels, and leave what the open frames know to the cache."""
        self.executor.clear()
        root, self.root = self.root, None
        if root:
            self._close(root)

    def snapshot(self) -> Snapshot:
        """Without cache entries, of which the caller chooses some."""
        # What was loaded but not reached again yet is still progress.
        snapshot, nbytes = Snapshot(dict(self.saved.frames), dict(self.saved.blocks)), 0
        for frame in self.root.walk() if self.root else ():
            if nbytes < _SNAPSHOT_BYTES and not frame.is_away:
                nbytes += frame.nbytes
                snapshot.frames[frame.node.key] = frame.save()
        for batch in self.executor.batches:
            if batch.is_resumable and batch.roots_done and batch.requests:
                snapshot.blocks[batch.requests[0].node.key] = batch.save()
        return snapshot

    def resume(self, snapshot: Snapshot) -> None:
        for key, entry in snapshot.entries:
            self.cache.put(key, entry)
        self.saved.frames.update(snapshot.frames)
        self.saved.blocks.update(snapshot.blocks)

    # What frames ask.

    @property
    def streams(self) -> int:
        return self.executor.streams

    def goes_whole(self, node: Node, known: NodeBounds, bound: int) -> bool:
        """Whether a kernel is to try an unsettled node that is no block."""
        is_open = known.entry.lower < min(bound, known.entry.upper)
        return is_open and self.space.suits_kernel(node) and node.key not in self.saved.frames

    def wave_size(self, n_tests: int, rows: int, limited: bool, n_waiting: float) -> int:
        return self.executor.wave_size(n_tests, rows, limited, n_waiting)

    # What executors ask.

    def review(self) -> None:
        for frame in self.root.walk() if self.root else ():
            if self._close_spent(frame):
                self.back_up(frame)

    def on_return(self, frame: Frame, snapshot: Snapshot) -> None:
        self.resume(snapshot)
        frame.is_away, frame.adopted = False, [*snapshot.frames, *snapshot.blocks]
        self._admit(frame)

    # The steps.

    def _advance(self, frame: Frame) -> bool:
        """Walk down to the frontier and take a step there. False if all of it is in flight."""
        while True:
            has_moved = self._close_spent(frame)
            wave = None if frame.is_away else frame.next_wave(self)
            if wave is None and not has_moved:
                if frame.parent:
                    frame.parent[0].set_waiting(frame.parent[1], True)
                return frame.parent is not None
            blocks, child = wave or ((), None)
            if blocks:
                requests = [request for _, request in blocks]
                self.executor.add(requests, _FrameListener(self, frame, blocks), self._batch)
            if child is None:
                self.back_up(frame)
                return True
            assert child.parent
            if child.parent[1] not in frame.open:
                frame.open[child.parent[1]] = child
                self._admit(child)
                child.is_away = not (child.stays or child.is_done) and self.executor.take_over(
                    child
                )
                return True
            frame = child

    def _batch(
        self, requests: list[BlockRequest], listener: Listener, make: MakeBatch | None = None
    ) -> Batch:
        batch = (make or self.space.batch)(requests, listener)
        if batch.is_resumable and (saved := self.saved.blocks.pop(requests[0].node.key, None)):
            batch.restore(saved)
        return batch

    def _admit(self, frame: Frame) -> None:
        if state := self.saved.frames.pop(frame.node.key, None):
            frame.restore(state)
            # It has been long at work, so its children are what is worth sending elsewhere.
            frame.stays = True
        self.back_up(frame)

    def back_up(self, frame: Frame) -> None:
        """Carry a frame's bounds up to the root."""
        grown = 0
        while True:
            before, frame.held = frame.held, frame.nbytes
            grown += frame.held - before
            if frame.parent is None:
                break
            parent, slot = frame.parent
            parent.set_waiting(slot, False)
            parent.on_child(slot, frame)
            frame = parent
        if grown:
            self.budget.memory.hold(grown)

    def _close_spent(self, frame: Frame) -> bool:
        spent = frame.review_children() if frame.open else ()
        for child in spent:
            self._close(child)
        return bool(spent)

    def _close(self, top: Frame) -> None:
        """Hand what a frame and the frames below it know to the cache."""
        if top.parent:
            parent, slot = top.parent
            del parent.open[slot]
            parent.set_waiting(slot, False)
        for frame in top.walk():
            frame.is_closed, frame.parent = True, None
            self.budget.memory.hold(-frame.held)
            for key in frame.adopted:
                self.saved.frames.pop(key, None)
                self.saved.blocks.pop(key, None)
            node, (best, proven) = frame.node, frame.bounds
            self.cache.put(node.within(UNLIMITED).key, best._replace(lower=proven))
            if node.discrepancies < UNLIMITED or best.lower > proven:
                self.cache.put(node.key, best)


class _Waiter:
    """The `Listener` of blocks that are wanted whatever happens."""

    def __init__(self, on_answers: Callable[[list[Answer]], None]) -> None:
        self._on_answers = on_answers

    def on_answers(self, answers: list[Answer]) -> bool:
        self._on_answers(answers)
        return True

    def withdraw(self, requests: list[BlockRequest]) -> bool:
        return False


class _FrameListener:
    """The `Listener` of a frame's wave."""

    def __init__(
        self, driver: Driver, frame: Frame, blocks: Sequence[tuple[Hashable, BlockRequest]]
    ) -> None:
        self._driver, self._frame = driver, frame
        self._slots = {id(request): slot for slot, request in blocks}

    def on_answers(self, answers: list[Answer]) -> bool:
        if not self._frame.is_closed:
            self._frame.on_blocks([(self._slots[id(each.request)], each) for each in answers])
            self._driver.back_up(self._frame)
        return not self._frame.is_closed

    def withdraw(self, requests: list[BlockRequest]) -> bool:
        frame, slots = self._frame, [self._slots[id(request)] for request in requests]
        if frame.is_closed:
            return True
        if any(map(frame.needs, slots)):
            return False
        for slot in slots:
            frame.set_waiting(slot, False)
        self._driver.back_up(frame)
        return True
