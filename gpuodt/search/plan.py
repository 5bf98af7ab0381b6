"""A tree under construction: small, immutable and independent of the cache.

A plan is a tree in preorder, as an array of little-endian 32-bit codes. A positive code is a test,
and is followed by the plans for "no" and for "yes". A negative code ends a path. In the search it
is a *stub*: the best subtree of its cover within a small depth and a number of leaves, whose cost
is known and whose tests are worked out only if the plan is returned. A stub of depth 0 is a leaf.

To edit a plan, `unfold` it into its codes by place, and `fold` those again.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.search.node import Itemset, both_sides

Plan = bytes
Places = dict[Itemset, int]  # the code at the end of each path; a place that is absent is a leaf

_CODE = struct.Struct("<i")
LEAF_CODE = ~0
LEAF = _CODE.pack(LEAF_CODE)


def stub_code(depth: int, leaves: int = 0) -> int:
    """`leaves` is 0 for no limit."""
    return ~(leaves * 8 + depth)


def stub(depth: int, leaves: int = 0) -> Plan:
    return _CODE.pack(stub_code(depth, leaves))


def read_stub(code: int) -> tuple[int, int]:
    leaves, depth = divmod(~code, 8)
    return depth, leaves


def split(test: int, no: Plan, yes: Plan) -> Plan:
    return _CODE.pack(test) + no + yes


def codes(plan: Plan) -> Iterator[int]:
    return (code for (code,) in _CODE.iter_unpack(plan))


def leaves(plan: Plan) -> int:
    """A stub counts as one."""
    return len(plan) // (2 * _CODE.size) + 1


def unfold(plan: Plan, root: Itemset = ()) -> Places:
    places, waiting = {}, [root]
    for code in codes(plan):
        places[itemset := waiting.pop()] = code
        if code > 0:
            waiting += reversed(both_sides(itemset, code))
    return places


def fold(places: Places) -> Plan:
    return b"".join([_CODE.pack(code) for _, code in walk(places, yes_first=False)])


def walk(
    places: Places, root: Itemset = (), yes_first: bool = True
) -> Iterator[tuple[Itemset, int]]:
    """Each place from `root` down with its code, in preorder."""
    waiting = [root]
    while waiting:
        code = places.get(itemset := waiting.pop(), LEAF_CODE)
        yield itemset, code
        if code > 0:
            waiting += both_sides(itemset, code)[:: 1 if yes_first else -1]


def as_arrays(places: Places) -> tuple[list[Itemset], NDArray[np.intp], NDArray[np.intp]]:
    """Each node's itemset, code and [answer] children, in the order of a finished tree's nodes."""
    found = dict(walk(places))
    number = dict(zip(found, range(len(found)), strict=True))
    children = [[-1, -1] for _ in found]
    for at, itemset in enumerate(found):
        if itemset:
            children[number[itemset[:-1]]][itemset[-1] % 2] = at
    return list(found), np.array(list(found.values())), np.array(children)


def from_arrays(node_codes: NDArray[np.intp], children: NDArray[np.intp]) -> Plan:
    """The plan of a tree whose root is node 0."""
    order, waiting = [], [0]
    while waiting:
        order.append(node := waiting.pop())
        waiting += children[node, ::-1].tolist() if node_codes[node] > 0 else []
    return node_codes[order].astype("<i4").tobytes()
