"""From the subtrees on both sides of some splits to the subtrees of their nodes.

A *point* stands for those subtrees of one node that agree in some keys, such as their cost. A pair
of points makes a point of the node above, whose keys are the sums of theirs and the split's. Two
leaves with one label make no pair where the node itself may be that leaf, since they say no more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries.places import Indices, Marks
from gpuodt.objectives.leaves import Reals

PAIRS = 1 << 17  # that NumPy puts together at a time
EXACT = 2.0**53  # a count below this is exact as a double

_ALLOWANCE = 1 << 22  # pairs, between two polls
_MOST_DENSE = 1 << 12  # costs in one node's histogram

Pairs = tuple[Indices, Indices, Indices]  # each one's split, "no" point and "yes" point


class OutOfRoom(Exception):
    """More subtrees fit the budget than the memory."""


class Points(NamedTuple):
    """By node, and then by cost."""

    first: Indices  # [nodes + 1]
    cost: Reals
    keys: Reals  # [point, key]
    label: Indices  # of a lone leaf; otherwise -1
    counts: NDArray[
        Any
    ]  # of subtrees: doubles while all are exact, and otherwise Python's integers

    @classmethod
    def of(cls, n_nodes: int, at: Indices, *columns: NDArray[Any]) -> Points:
        """From each point's node and its other columns, which are in order."""
        first = np.zeros(n_nodes + 1, np.intp)
        np.bincount(at, minlength=n_nodes).cumsum(out=first[1:])
        return cls(first, *map(np.ascontiguousarray, columns))

    def sizes(self, nodes: Indices) -> Indices:
        return self.first[nodes + 1] - self.first[nodes]

    def finder(self) -> Callable[[Indices, Reals], Indices]:
        """Gives, for nodes and costs, the end of each node's points that cost no more."""
        nodes = np.arange(len(self.first) - 1).repeat(np.diff(self.first))
        listed = by_pairs(nodes, self.cost)
        return lambda node, cost: listed.searchsorted(by_pairs(node, cost), side="right")


class Splits(NamedTuple):
    """By node."""

    at: Indices
    no: Indices  # the node of that side
    yes: Indices
    left: Reals  # the most that both sides may cost together
    keys: Reals  # [split, key]: what the split itself adds

    def take(self, which: Any) -> Splits:
        """In C order, which the kernels rely on."""
        return Splits._make(np.ascontiguousarray(column[which]) for column in self)


class Merging(NamedTuple):
    """Pairs that agree in the first `n_keys` become one point, with the least of the other keys."""

    n_keys: int
    caps: Reals  # a sum past this is cut down to it
    limits: Reals  # a pair whose sum passes this in magnitude is dropped

    @classmethod
    def plain(cls, n_keys: int, width: int) -> Merging:
        return cls(n_keys, np.full(width, np.inf), np.full(width, np.inf))


class Merged(NamedTuple):
    """Points in the order in which they were first met."""

    pairs: Pairs  # for each, the first pair that has all its keys
    keys: Reals
    counts: NDArray[Any]


def by_pairs(major: NDArray[Any], minor: NDArray[Any]) -> NDArray[np.complex128]:
    """Complex numbers sort by their real part first."""
    both = major.astype(np.complex128)
    both.imag = minor
    return both


def as_integers(counts: NDArray[Any]) -> NDArray[np.object_]:
    return counts if counts.dtype == object else counts.astype(np.int64).astype(object)


def spread(counts: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Every (i, j) with j below `counts[i]`, in order and in pieces."""
    ends = counts.cumsum()
    for start in range(0, int(ends[-1]) if len(ends) else 0, PAIRS):
        stop = min(start + PAIRS, int(ends[-1]))
        low, high = ends.searchsorted([start, stop - 1], side="right").tolist()
        sizes = np.diff(ends[low : high + 1].clip(max=stop), prepend=start)
        owner = np.arange(low, high + 1).repeat(sizes)
        yield owner, np.arange(start, stop) - (ends[owner] - counts[owner])


def pairs(points: Points, splits: Splits, cheapest: int | None = None) -> Iterator[Pairs]:
    """Those that fit, in order. With `cheapest`, none that so many of its split's pairs beat."""
    up_to = points.finder()
    for split, rank in spread(points.sizes(splits.no)):
        no, side = points.first[splits.no[split]] + rank, splits.yes[split]
        first = points.first[side]
        counts = up_to(side, splits.left[split] - points.cost[no]) - first
        if cheapest:
            counts = np.minimum(counts, cheapest // (rank + 1))
        for at, other in spread(counts):
            yield split[at], no[at], first[at] + other


def without_idle(found: Pairs, labels: Indices, at: Indices, ends: Marks) -> Pairs:
    """`labels` are by point and `at` by split. `ends` [node, label] says which leaves may be."""
    split, no, yes = found
    label = labels[no]
    idle = np.flatnonzero((label >= 0) & (label == labels[yes]))
    if not len(idle := idle[ends[at[split[idle]], label[idle]]]):
        return found
    return np.delete(split, idle), np.delete(no, idle), np.delete(yes, idle)


class Joiner:
    def __init__(self, compiled: bool, poll: Callable[[], None], room: int) -> None:
        """`room` is in bytes."""
        self._kernels = import_module("gpuodt.backends.cpu.joins") if compiled else None
        self.poll, self.room = poll, room

    def merge(self, points: Points, splits: Splits, ends: Marks, rule: Merging) -> Merged:
        if self._kernels and points.counts.dtype != object:
            return self._merge_compiled(points, splits.take(slice(None)), ends, rule)
        return self._merge_in_numpy(points, splits, ends, rule)

    def count(
        self, points: Points, splits: Splits, ends: Marks, rule: Merging
    ) -> tuple[Indices, Reals, NDArray[Any]]:
        """The nodes, keys and exact counts of the points, in any order. The first key is cost."""
        if (found := self._convolve(points, splits, ends)) is None:
            (split, *_), keys, count = self.merge(points, splits, ends, rule)
            found = splits.at[split], keys, count
        if found[2].dtype == object or found[2].max(initial=0) < EXACT:
            return found
        return self.count(points._replace(counts=as_integers(points.counts)), splits, ends, rule)

    def check(self, n_points: int, width: int) -> None:
        """Refuse more points than fit, with the table that merges them or the copies that sort."""
        if n_points * (48 + 16 * width) > self.room:
            raise OutOfRoom

    def _merge_compiled(self, points: Points, splits: Splits, ends: Marks, rule: Merging) -> Merged:
        assert self._kernels
        width, state = points.keys.shape[1], np.array([0, -1, 0, 0], np.int64)
        sizes = points.sizes(splits.yes)
        longest = int(sizes.max(initial=0))
        wanted = min(float(sizes.astype(float) @ points.sizes(splits.no)), 1 << 16)
        keys, count, origins = np.empty((0, width)), np.empty(0), np.empty((0, 3), np.int32)
        slots, used, marks = np.empty(0, np.int32), 0, ends.view(np.uint8)
        while state[self._kernels.SPLIT] < len(splits.at):
            self.poll()
            if used + longest >= len(count):
                size = 1 << max(int(wanted) + longest, 2 * used + longest, 16).bit_length()
                keys, count, origins = (_grown(each, used, size) for each in (keys, count, origins))
                slots = np.empty(4 * size, np.int32)
            out = keys, keys.view(np.int64), count, origins, slots
            # Each call enters its node's points in the table anew, so it must do more than that.
            self._kernels.merge(points, splits, marks, rule, out, state, _ALLOWANCE + 8 * used)
            self.check(used := int(state[self._kernels.N_OUT]), width)
        split, no, yes = origins[:used].T.astype(np.intp, order="C")
        return Merged((split, no, yes), keys[:used], count[:used])

    def _merge_in_numpy(self, points: Points, splits: Splits, ends: Marks, rule: Merging) -> Merged:
        nothing = np.empty(0, np.intp)
        parts = [Merged((nothing,) * 3, points.keys[:0], points.counts[:0])]
        for found in pairs(points, splits):
            self.poll()
            split, no, yes = without_idle(found, points.label, splits.at, ends)
            keys = points.keys[no] + points.keys[yes] + splits.keys[split]
            fit = (np.abs(keys) <= rule.limits).all(axis=1)
            split, no, yes, keys = split[fit], no[fit], yes[fit], np.minimum(keys[fit], rule.caps)
            parts.append(Merged((split, no, yes), keys, points.counts[no] * points.counts[yes]))
            if sum(len(part.counts) for part in parts[1:]) > max(len(parts[0].counts), PAIRS):
                parts = [_reduced(parts, splits.at, rule.n_keys)]
                self.check(len(parts[0].counts), keys.shape[1])
        return _reduced(parts, splits.at, rule.n_keys)

    def _convolve(
        self, points: Points, splits: Splits, ends: Marks
    ) -> tuple[Indices, Reals, Reals] | None:
        """None unless the only key is a cost that takes a few whole values in each node."""
        if not self._kernels or points.keys.shape[1] > 1 or points.counts.dtype == object:
            return None
        sizes = points.sizes(splits.no) * points.sizes(splits.yes)
        splits = splits.take(slice(None) if sizes.all() else sizes > 0)
        price, first, cost = splits.keys[:, 0], points.first, points.cost
        if not len(price) or (np.floor(price) != price).any() or (np.floor(cost) != cost).any():
            return None
        starts = np.flatnonzero(np.diff(splits.at, prepend=-1))
        least = cost[first[splits.no]] + cost[first[splits.yes]] + price
        least = np.minimum.reduceat(least, starts).repeat(np.diff(starts, append=len(price)))
        most = cost[first[splits.no + 1] - 1] + cost[first[splits.yes + 1] - 1]
        span = max(int((np.minimum(most, splits.left) + price - least).max()), 0) + 1
        if span > _MOST_DENSE or span * len(starts) > 64 * int(sizes.sum()) + _MOST_DENSE:
            return None
        size = min(int(sizes.sum()), span * len(starts), 1 << 20) + span
        dense, split, parts, marks = np.zeros(span), 0, [], ends.view(np.uint8)
        while split < len(price):
            self.poll()
            out = np.empty(size, np.intp), np.empty(size), np.empty(size)
            split, used = self._kernels.convolve(points, splits, marks, least, dense, out, split)
            parts.append([column[:used] for column in out])
            self.check(sum(len(part[0]) for part in parts), 1)
        at, costs, counts = map(np.concatenate, zip(*parts, strict=True))
        return at, costs[:, None], counts


def _grown(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def _reduced(parts: list[Merged], at: Indices, n_keys: int) -> Merged:
    split, no, yes, keys, count = map(
        np.concatenate, zip(*((*part.pairs, *part[1:]) for part in parts), strict=True)
    )
    if not len(split):
        return parts[0]
    order = np.lexsort([*keys.T[::-1], at[split]])
    told_apart = np.column_stack([at[split], keys[:, :n_keys]])[order]
    starts = np.flatnonzero(np.append(True, (told_apart[1:] != told_apart[:-1]).any(axis=1)))
    as_met = np.minimum.reduceat(order, starts).argsort()
    best, totals = order[starts][as_met], np.add.reduceat(count[order], starts)[as_met]
    return Merged((split[best], no[best], yes[best]), keys[best], totals)
