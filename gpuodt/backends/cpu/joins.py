"""Pairs up the subtrees on the two sides of many splits, and merges the pairs that come out alike.

`gpuodt.methods.queries.joins` has the contract and the NumPy twin. Both kernels return when their
output is full or their allowance is spent, and go on from there at the next call.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inner

SPLIT, POINT, N_OUT, FIRST_OUT = range(4)  # in the `state` of `merge`
_MIXER = 0x1E3779B97F4A7C15


@inner
def _slot(bits: Any, width: int, n_keys: int, slots: Any, mask: int, row: int) -> int:
    """Where the table has the keys of an output row, or else where they belong."""
    own, tag = offset(bits, row * width), 0
    for key in range(n_keys):
        # A double's low bits are often zero, so its high half comes down first.
        tag = (tag ^ own[key] ^ own[key] >> 32) * _MIXER
    slot = tag >> 32 & mask
    while slots[slot] >= 0:
        other, key = offset(bits, slots[slot] * width), 0
        while key < n_keys and other[key] == own[key]:
            key += 1
        if key == n_keys:
            break
        slot = slot + 1 & mask
    return slot


@inner
def _rehash(bits: Any, width: int, n_keys: int, slots: Any, first: int, end: int) -> int:
    """Enter some rows in a table with room for as many again, and return its mask."""
    no_unrolling()
    mask = 63
    while mask < 4 * (end - first) - 1:
        mask += mask + 1
    for slot in range(mask + 1):
        slots[slot] = -1
    for row in range(first, end):
        slots[_slot(bits, width, n_keys, slots, mask, row)] = row
    return mask


@entry
def merge(
    points: Any, splits: Any, ends: Any, rule: Any, out: Any, state: Any, allowance: int
) -> None:
    """`out` is the keys, the same as integers, the counts, the origins and four slots a row."""
    no_unrolling()
    first, costs, keys = pointer(points.first), pointer(points.cost), pointer(points.keys)
    labels, counts, width = pointer(points.label), pointer(points.counts), points.keys.shape[1]
    at, caps, limits = pointer(splits.at), pointer(rule.caps), pointer(rule.limits)
    sums, bits, totals = pointer(out[0]), pointer(out[1]), pointer(out[2])
    origins, slots, n_keys = pointer(out[3]), pointer(out[4]), rule.n_keys
    split, point, n_out, first_out = state[SPLIT], state[POINT], state[N_OUT], state[FIRST_OUT]
    mask = 0
    while split < len(splits.at):
        no, yes = pointer(splits.no)[split], pointer(splits.yes)[split]
        if point < 0:
            point = first[no]
            if split == 0 or at[split] != at[split - 1]:
                first_out, mask = n_out, 0
        if point == first[no + 1]:
            split, point = split + 1, -1
            continue
        if allowance <= 0 or n_out + first[yes + 1] - first[yes] >= len(out[2]):
            break
        added, left = offset(pointer(splits.keys), split * width), pointer(splits.left)[split]
        label, other = labels[point], first[yes]
        idle = label if label >= 0 and pointer(ends)[at[split] * ends.shape[1] + label] else -2
        while other < first[yes + 1] and costs[other] <= left - costs[point]:
            new, fits = offset(sums, n_out * width), labels[other] != idle
            for key in range(width):
                value = keys[point * width + key] + keys[other * width + key] + added[key]
                new[key] = min(value, caps[key])
                fits &= abs(value) <= limits[key]
            if fits:
                if 2 * (n_out - first_out) >= mask:
                    mask = _rehash(bits, width, n_keys, slots, first_out, n_out)
                slot = _slot(bits, width, n_keys, slots, mask, n_out)
                row, key = np.int64(slots[slot]), n_keys
                is_new = row < 0
                if is_new:
                    slots[slot], row, totals[n_out] = n_out, n_out, 0.0
                    n_out += 1
                totals[row] += counts[point] * counts[other]
                old = offset(sums, row * width)
                while key < width and new[key] == old[key]:
                    key += 1
                if is_new or (key < width and new[key] < old[key]):
                    for key in range(n_keys, width):
                        old[key] = new[key]
                    origins[3 * row], origins[3 * row + 1] = split, point
                    origins[3 * row + 2] = other
            other += 1
        allowance -= 1 + other - first[yes]
        point += 1
    state[SPLIT], state[POINT], state[N_OUT], state[FIRST_OUT] = split, point, n_out, first_out


@entry
def convolve(
    points: Any, splits: Any, ends: Any, least: Any, dense: Any, out: Any, split: int
) -> tuple[int, int]:
    """For whole costs as the only key. Returns the next split and the rows of `out` in use.

    `dense` is zeros, one for each cost from its node's `least`, which is given by split. `out` is
    the nodes, costs and counts, and they come in that order.
    """
    no_unrolling()
    first, costs = pointer(points.first), pointer(points.cost)
    labels, counts, at = pointer(points.label), pointer(points.counts), pointer(splits.at)
    sums, n_out, work = pointer(dense), 0, 0
    while split < len(splits.at) and n_out + len(dense) <= len(out[0]) and work < 1 << 26:
        node, base, last = at[split], pointer(least)[split], -1
        while split < len(splits.at) and at[split] == node:
            no, yes = pointer(splits.no)[split], pointer(splits.yes)[split]
            left, price = pointer(splits.left)[split], pointer(splits.keys)[split]
            for point in range(first[no], first[no + 1]):
                label, other, start = labels[point], first[yes], costs[point] + price - base
                idle = label if label >= 0 and pointer(ends)[node * ends.shape[1] + label] else -2
                while other < first[yes + 1] and costs[other] <= left - costs[point]:
                    place = int(start + costs[other])
                    sums[place] += counts[point] * counts[other] * (labels[other] != idle)
                    last, other = max(last, place), other + 1
                work += 1 + other - first[yes]
            split += 1
        for place in range(last + 1):
            pointer(out[0])[n_out], pointer(out[1])[n_out] = node, base + place
            pointer(out[2])[n_out] = sums[place]
            n_out, sums[place] = n_out + (sums[place] > 0), 0.0
    return split, n_out
