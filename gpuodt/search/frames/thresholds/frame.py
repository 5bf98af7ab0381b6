"""An open node over every threshold: which probes of its `Recurrence` go next."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from gpuodt.search import plan
from gpuodt.search.batch import Answer, BlockRequest
from gpuodt.search.cache import Entry, NodeBounds
from gpuodt.search.frames.protocol import Branch, Context, Frame, FrameState, Space, Wave
from gpuodt.search.frames.thresholds.covers import Covers
from gpuodt.search.frames.thresholds.depth3 import DEPTH, Depth3
from gpuodt.search.frames.thresholds.recurrence import Probe, Recurrence
from gpuodt.search.node import INFINITE, UNLIMITED, Node, extend

_FRAME_BYTES, _INTERVAL_BYTES = 4096, 256
_SHORT_WAVE = 1 / 8  # of a batch's time: the host would spend as long on sending it
_STEPS_A_WAVE = 16  # children that need no kernel, between two looks at the clock


class Slot(NamedTuple):
    """One child of a probe."""

    probe: Probe
    answer: int
    lower: int  # a bound on it
    others: int  # a bound on what its split and its sibling cost


class ThresholdFrame(Frame):
    def __init__(
        self,
        space: Space,
        covers: Covers,
        depth3: Depth3,
        node: Node,
        known: NodeBounds,
        bound: int,
        ties: bool,
    ) -> None:
        super().__init__(node, bound, "dfs", ties)
        self._space, self._covers, self._proven = space, covers, known.proven
        self._cuts = Recurrence(node, known.entry, bound, ties, covers.table, space.prices.split)
        self._n_cuts = sum(len(line.cuts) for line in self._cuts.lines)
        self._unsent: deque[tuple[Probe, int]] = deque()  # with the child's answer
        self._waiting: set[Slot] = set()
        self._n_probes, self._depth3 = 0, depth3
        self._n_sent = 0  # children that are with the kernels
        # Work that was cut short once gets frames, which can be saved, so that it ends some time.
        self._restored: set[Probe] = set()

    @property
    def bounds(self) -> NodeBounds:
        best = self._cuts.best
        return NodeBounds(
            best, best.lower if self.node.discrepancies == UNLIMITED else self._proven
        )

    @property
    def branch(self) -> Branch | None:
        return self._cuts.branch

    @property
    def is_done(self) -> bool:
        return self._cuts.is_done

    @property
    def nbytes(self) -> int:
        cuts = self._cuts
        intervals = len(cuts.intervals) + 4 * len(cuts.probes)
        return _FRAME_BYTES + 8 * self._n_cuts // len(cuts.shares) + _INTERVAL_BYTES * intervals

    def tighten(self, bound: int) -> None:
        self.bound = bound
        self._cuts.tighten(bound)

    def share_done(self) -> float:
        left = (*self._cuts.intervals, *(probe.interval for probe in self._cuts.probes))
        live = filter(self._cuts.lives, left)
        return 1 - sum(interval.last - interval.first + 1 for interval in live) / self._n_cuts

    def review_children(self) -> list[Frame]:
        for slot, child in self.open.items():
            if (bound := self._bound_of(slot)) < child.bound:
                child.tighten(bound)
                self.on_child(slot, child)
        return [child for slot, child in self.open.items() if slot.answer in slot.probe.children]

    def next_wave(self, context: Context) -> Wave | None:
        """Take children until one needs a frame, or there are enough for the kernels."""
        for slot, child in self.open.items():
            if slot not in self._waiting:
                return Wave(child=child)
        if self.is_done or (self.open and context.budget.memory.is_crowded):
            return None
        in_arrays = (
            self.node.depth == DEPTH + 1
            and self.node.discrepancies == UNLIMITED
            and not self.node.leaves
            and self._depth3.suits(self.node.cover, context.budget.memory.limit)
        )
        size = self._wave_size(context, in_arrays)
        blocks: list[tuple[Slot, BlockRequest]] = []
        steps = 0
        while len(blocks) < size and steps < _STEPS_A_WAVE and (slot := self._next_slot()):
            if slot.lower < (bound := self._bound_of(slot)):
                node, known, was_surveyed = self._meet(context, slot)
                steps += _STEPS_A_WAVE * (was_surveyed and not in_arrays)
            else:
                known = _unknown(slot.lower)
            if (lower := max(known.entry.lower, slot.lower)) >= min(bound, known.entry.upper):
                self._cuts.learn(slot.probe, slot.answer, known.entry)
                steps += 1
            elif node.is_block:
                blocks.append((slot, self._space.request(node, lower, bound)))
                self._n_sent += 1
            elif in_arrays and slot.probe not in self._restored:
                blocks.append((slot, self._depth3.request(node, lower, bound)))
                self._n_sent += 1
            else:
                shared = self._space, self._covers, self._depth3
                frame = ThresholdFrame(*shared, node, known, bound, False)
                return Wave(blocks, self.adopt(slot, frame))
        return Wave(blocks) if steps or blocks else None

    def on_blocks(self, answers: Sequence[tuple[Slot, Answer]]) -> None:
        for slot, answer in answers:
            if answer.is_final:
                self._n_sent -= 1
                self._cuts.learn(slot.probe, slot.answer, answer.entry)

    def on_child(self, slot: Slot, child: Frame) -> None:
        if child.is_done and slot.answer not in slot.probe.children:
            self._cuts.learn(slot.probe, slot.answer, child.bounds.entry)

    def set_waiting(self, slot: Slot, waits: bool) -> None:
        (self._waiting.add if waits else self._waiting.discard)(slot)

    def needs(self, slot: Slot) -> bool:
        return True  # a probe ends only when both its children have answered

    def save(self) -> FrameState:
        return self._cuts.save()

    def restore(self, state: FrameState) -> None:
        self._cuts.restore(state)
        self._restored = set(self._cuts.probes)
        for probe in self._cuts.probes:
            self._queue(probe)

    def _wave_size(self, context: Context, in_arrays: bool) -> int:
        """The streams share what there is. A short wave waits while others are in flight."""
        cover, n_children = self.node.cover, 2 * len(self._cuts.intervals)
        size = context.wave_size(len(cover.tests), cover.rows // 2, False, math.inf)
        seconds = self._depth3.block_seconds(cover)
        if in_arrays:
            size, seconds = self._depth3.wave_size(size), seconds * 2 * len(cover.tests)
        fewest = min(size, int(_SHORT_WAVE * self._space.backend.batch_seconds / seconds))
        if self._n_sent and n_children + len(self._unsent) < fewest:
            return 0
        return min(size, max(2 + n_children // context.streams, fewest))

    def _bound_of(self, slot: Slot) -> int:
        return self._cuts.cutoff_of(slot.probe.interval) - slot.others

    def _next_slot(self) -> Slot | None:
        if not self._unsent:
            if not self._cuts.has_interval():
                return None
            self._queue(self._next_probe())
        probe, answer = self._unsent.popleft()
        interval = probe.interval
        lower, sibling = (interval.yes, interval.no) if answer else (interval.no, interval.yes)
        if probe.children and probe.place == (interval.last if answer else interval.first):
            # This child bounds no cut but the probe's own, whose other child is known.
            sibling = max(sibling, probe.children[1 - answer].lower)
        return Slot(probe, answer, lower, self._space.prices.split + sibling)

    def _next_probe(self) -> Probe:
        cuts, self._n_probes = self._cuts, self._n_probes + 1
        if not self.level and self.node.depth > 3 and self._n_probes % 2:
            # The search may not end, so half of it goes where better trees are likeliest.
            live = filter(cuts.lives, cuts.intervals)
            interval = min(live, key=lambda each: (each.hope, each.narrowness))
            cuts.intervals.remove(interval)
            heapq.heapify(cuts.intervals)
        else:
            interval = heapq.heappop(cuts.intervals)
        line = cuts.lines[interval.line]
        if not (interval.hope or self.level):
            return cuts.probe(interval, line.favourite)
        middle = (int(line.rows[interval.first]) + int(line.rows[interval.last])) // 2
        return cuts.probe(interval, int(line.rows.searchsorted(line.rows.dtype.type(middle))))

    def _queue(self, probe: Probe) -> None:
        rows = self._cuts.lines[probe.interval.line].rows[probe.place]
        larger = int(2 * int(rows) > self.node.cover.rows)
        self._unsent += [(probe, a) for a in (larger, 1 - larger) if a not in probe.children]

    def _meet(self, context: Context, slot: Slot) -> tuple[Node, NodeBounds, bool]:
        """A child's node, what is known about it, and whether that took a survey."""
        probe, answer, cover, depth = slot.probe, slot.answer, self.node.cover, self.node.depth - 1
        line, min_leaf = self._cuts.lines[probe.interval.line], probe.min_leaf[answer]
        itemset = extend(cover.itemset, int(line.cuts[probe.place]), answer)
        leaves, rows = self._cuts.shares[line.share][answer], int(line.rows[probe.place])
        if (depth == 2 and leaves in (0, 4)) or (depth >= 2 and leaves == 3):
            rows = rows if answer else cover.rows - rows
            node = self._covers.block(cover, itemset, rows, min_leaf, leaves)
            entry = context.cache.get(node.key)
            return node, NodeBounds(entry, entry.lower) if entry else _unknown(0), False
        side = self._covers.survey(itemset, min_leaf)
        node = self._space.node(side, depth, leaves, line.discrepancies)
        return node, context.look_up(node, slot.lower), True


def _unknown(lower: int) -> NodeBounds:
    return NodeBounds(Entry(lower, INFINITE, plan.LEAF), lower)
