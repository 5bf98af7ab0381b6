"""What is known about subproblems, in bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple

from gpuodt.objectives.prices import Prices
from gpuodt.search import plan
from gpuodt.search.budget import Memory
from gpuodt.search.node import Node

# What Python spends on an entry besides its key and plan: the dictionary's slot and link, at the
# load that constant eviction leaves, the tuples, the integers and the headers of two `bytes`.
_ENTRY_BYTES = 560

Shares = tuple[int, int]  # the leaves allowed below "no" and below "yes"; 0 for no limit
NO_LIMIT = (0, 0)


class Choice(NamedTuple):
    """The top of the tree that the tie rule picks for a block."""

    test: int  # 0 for a leaf
    depth: int
    leaves: Shares
    # By answer, if the sweep was asked for them: the tests that head an optimal subtree of that
    # side, with their shares. There are none if a subtree of depth 2 is optimal.
    below: tuple[dict[int, Shares], ...] | None = None


class Entry(NamedTuple):
    """Bounds on a subproblem. It is solved when they meet."""

    lower: int
    upper: int  # the cost of `plan`
    plan: plan.Plan
    discrepancies: int = 0  # that `plan` spends
    choice: Choice | None = None

    def merge(self, other: Entry) -> Entry:
        """Of two equally good plans, this one's stays."""
        better = min(self, other, key=lambda entry: (entry.upper, entry.discrepancies))
        lower = max(self.lower, other.lower)
        return Entry(lower, *better[1:4], self.choice or other.choice)


Entries = list[tuple[bytes, Entry]]  # by key, the oldest first


class NodeBounds(NamedTuple):
    entry: Entry  # within the node's discrepancies
    proven: int  # a bound on all trees, whatever their discrepancies


def shallow_entry(node: Node, prices: Prices) -> Entry:
    """The better of the leaf and, if the node allows it, the best stump."""
    cover = node.cover
    leaf, stump = prices.cost(cover.errors, 0), prices.cost(cover.stump_errors, 1)
    if node.depth == 0 or leaf <= stump:
        return Entry(leaf, leaf, plan.LEAF, 0, Choice(0, 0, NO_LIMIT))
    best = plan.split(cover.stump_test, plan.LEAF, plan.LEAF)
    return Entry(stump, stump, best, 0, Choice(cover.stump_test, 1, NO_LIMIT))


class Cache:
    """A least-recently-used map. Nothing points into it, so any entry may go at any time."""

    def __init__(self, memory: Memory, max_entries: int | None) -> None:
        self.entries: OrderedDict[bytes, Entry] = OrderedDict()
        self.hits = self.evictions = self._bytes = 0
        self._memory, self._max_entries = memory, max_entries
        memory.evictors.append(self._evict)

    def get(self, key: bytes) -> Entry | None:
        entry = self.entries.get(key)
        if entry is not None:
            self.entries.move_to_end(key)
            self.hits += 1
        return entry

    def put(self, key: bytes, entry: Entry) -> None:
        grown = 0
        if (old := self.entries.pop(key, None)) is not None:
            grown -= _size(key, old)
            entry = old.merge(entry)
        self.entries[key] = entry
        grown += _size(key, entry)
        self._bytes += grown
        self._memory.hold(0, grown)
        if self._max_entries is not None and len(self.entries) > self._max_entries:
            self._drop_oldest()

    def make_room(self, nbytes: int) -> None:
        """For a table that a kernel keeps beside this one."""
        self._bytes += nbytes
        self._memory.hold(0, nbytes)

    def close(self) -> None:
        self._memory.evictors.remove(self._evict)
        self._memory.hold(0, -self._bytes)

    def _evict(self) -> None:
        while self.entries and self._memory.is_over:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        freed = _size(*self.entries.popitem(last=False))
        self._bytes -= freed
        self._memory.cached -= freed
        self.evictions += 1


def _size(key: bytes, entry: Entry) -> int:
    return _ENTRY_BYTES + len(key) + len(entry.plan)
