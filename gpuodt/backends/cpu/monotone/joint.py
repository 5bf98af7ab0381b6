"""The best subtrees of depth 2 for several nodes at once, where their leaves must keep an order.

Each node takes a *top*, which is a test or none, and each of the one or two cells below it a stump
or a leaf. Tops are tried by rising bound. Under them every cell first takes its own best stump. If
that puts leaves out of order, the cell that is most to blame tries all its stumps, and so on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import intp, types
from numba.extending import intrinsic

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.monotone.isotonic import Order, Pools, compare, fit
from gpuodt.backends.cpu.monotone.tables import BASE, TOTAL, WEIGHT, Scoring, in_cell, score
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner

# In place of a cell's best stump: it must be a leaf, or there is no such cell.
LEAF_ONLY, ABSENT = -1, -2
# The state of a slot's leaf: there is none, its cell may yet change, or it is settled.
_UNUSED, _OPEN, _SETTLED = range(3)
# What the search keeps in `Room.standing`.
BEST, WORK = range(2)


class Nodes(NamedTuple):
    """Node q has the cells 2q + answer. With no top, its cover is the cell of the answer yes."""

    paths: Any  # int32 [nodes, literals], with room for two more literals
    lengths: Any  # [nodes]
    tables: Any  # [nodes, 2]: the addresses of the sums and the costs that `tabulate` made
    starts: Any  # [nodes + 1]: where its options begin
    options: Any  # [options, (top, the best stump of each cell)], by rising bound within a node
    bounds: Any  # [options]: what the node would cost, if no order tied its cells to any other


class Room(NamedTuple):
    """The given leaves take the first slots, and cell c the two from `given + 2 * c` on."""

    given: int
    paths: Any  # int32 [slots, literals]
    sums: Any  # [slots, channel]
    state: Any  # [slots]
    pools: Pools
    merged: Any  # [slots, (weight, total, loss)]: by pool
    picks: Any  # [nodes]: the present options
    stumps: Any  # [cells]: the present ones
    stack: Any  # [cells, (cell, its next stump, rivals)]
    others: Any  # [cells]: for each cell on the stack, a bound on the cost of all but it
    rivals: Any  # [cells, slots, (slot, rank, value)]: the settled leaves that it is ordered with
    chosen: Any  # [nodes, (top, the stump of each cell)]: the answer
    standing: Any  # the best cost, and the work done

    @classmethod
    def empty(cls, paths: Any, sums: Any, n_nodes: int) -> Room:
        """With the given leaves."""
        given, cells = len(paths), 2 * n_nodes
        slots = given + 2 * cells
        return cls(
            given,
            np.vstack([paths, np.ones((2 * cells, paths.shape[1]), np.int32)]),
            np.vstack([sums, np.empty((2 * cells, 4))]),
            np.where(np.arange(slots) < given, _SETTLED, _UNUSED),
            Pools.empty(slots),
            np.empty((slots, 3)),
            np.empty(n_nodes, np.int64),
            np.empty(cells, np.int64),
            np.empty((cells, 3), np.int64),
            np.empty(cells),
            np.empty((cells, slots, 3)),
            np.zeros((n_nodes, 3), np.int64),
            np.zeros(2),
        )


@intrinsic
def _doubles_at(typing: Any, address: Any) -> Any:
    kind = types.CPointer(types.float64)
    return kind(types.int64), lambda c, b, s, args: b.inttoptr(args[0], c.get_value_type(kind))


@inline
def _costs(nodes: Nodes, room: Room, width: int, cell: int) -> Any:
    top = nodes.options[room.picks[cell >> 1], 0]
    return offset(_doubles_at(nodes.tables[cell >> 1, 1]), (2 * top + (cell & 1)) * width)


@inner
def _place(nodes: Nodes, room: Room, width: int, cell: int, stump: int, state: int) -> None:
    """Write the cell's leaves under a stump, the one that passes it first."""
    no_unrolling()
    node, answer, slot = cell >> 1, cell & 1, room.given + 2 * cell
    top, sums = nodes.options[room.picks[node], 0], _doubles_at(nodes.tables[node, 0])
    room.stumps[cell] = stump
    room.state[slot], room.state[slot + 1] = state, state if stump else _UNUSED
    for channel in range(4):
        passing = room.sums[slot, channel] = in_cell(sums, width, top, answer, stump, channel)
        room.sums[slot + 1, channel] = in_cell(sums, width, top, answer, 0, channel) - passing
    at = nodes.lengths[node]
    room.paths[slot, at] = room.paths[slot + 1, at] = 2 * top + answer
    room.paths[slot, at + 1], room.paths[slot + 1, at + 1] = 2 * stump + 1, 2 * stump


@inner
def _cost(order: Order, scoring: Scoring, room: Room, least: int) -> tuple[float, int]:
    """Of the leaves whose state is at least that, with the closest values in order; their number.

    Each pool's loss to the order is left in `merged`.
    """
    no_unrolling()
    pools, merged, n, cost = room.pools, room.merged, intp(0), 0.0
    for slot in range(len(room.state)):
        if room.state[slot] >= least:
            pools.slot[n], pools.weight[n] = slot, room.sums[slot, WEIGHT]
            pools.mean[n] = room.sums[slot, TOTAL] / room.sums[slot, WEIGHT]
            merged[n, 0] = merged[n, 1] = merged[n, 2] = 0.0
            cost, n = cost + room.sums[slot, BASE] * scoring.tick, n + 1
    count = fit(order, room.paths, n, pools)
    for x in range(n):
        pool, total = pools.pool[x], room.sums[pools.slot[x], TOTAL]
        merged[pool, 0] += pools.weight[x]
        merged[pool, 1] += total
        merged[pool, 2] += score(scoring, pools.weight[x], total) if count < n else 0.0
    for pool in range(count):
        together = score(scoring, merged[pool, 0], merged[pool, 1])
        cost, merged[pool, 2] = cost - together, merged[pool, 2] - together
    room.standing[WORK] += 8 + n * n
    return cost, n


@inner
def _most_to_blame(room: Room, n: int) -> int:
    """The open cell whose leaf has the greatest share of a pool's loss, after `_cost`; or -1."""
    no_unrolling()
    pools, most, cell = room.pools, -np.inf, -1
    for x in range(n):
        blame = room.merged[pools.pool[x], 2] * pools.weight[x] / room.merged[pools.pool[x], 0]
        if room.state[pools.slot[x]] == _OPEN and blame > most:
            most, cell = blame, (pools.slot[x] - room.given) >> 1
    return cell


@inner
def _list_rivals(order: Order, room: Room, n: int, cell: int, level: int) -> None:
    """After `_cost` of the settled leaves, with the cell placed as a leaf."""
    no_unrolling()
    pools, rivals, count = room.pools, room.rivals, 0
    for x in range(n):
        rank = compare(order, room.paths, room.given + 2 * cell, pools.slot[x])
        if rank:
            rivals[level, count, 0], rivals[level, count, 1] = pools.slot[x], rank
            rivals[level, count, 2], count = pools.value[x], count + 1
    room.stack[level, 0], room.stack[level, 1], room.stack[level, 2] = cell, 0, count


@inner
def _clashes(order: Order, scoring: Scoring, room: Room, level: int, slack: float) -> bool:
    """Whether a leaf of the cell just placed loses `slack` by having to meet one settled leaf.

    Moving a leaf from its best value in the order costs at least as much as if that were its mean.
    """
    no_unrolling()
    first = room.given + 2 * room.stack[level, 0]
    for slot in range(first, first + 1 + (room.state[first + 1] != _UNUSED)):
        weight, total = room.sums[slot, WEIGHT], room.sums[slot, TOTAL]
        for at in range(room.stack[level, 2]):
            rival, value = intp(room.rivals[level, at, 0]), room.rivals[level, at, 2]
            if room.rivals[level, at, 1] * (total - weight * value) < 0:
                w = room.sums[rival, WEIGHT]
                apart = score(scoring, weight, total) + score(scoring, w, w * value)
                loss = apart - score(scoring, weight + w, total + w * value)
                if loss >= slack and compare(order, room.paths, slot, rival):
                    return True
    return False


@inner
def _visit(
    order: Order, scoring: Scoring, nodes: Nodes, room: Room, gain: float, level: int
) -> bool:
    """Offer the present tree. Put a cell on the stack if the open ones could do better."""
    no_unrolling()
    width, paid, open_paid, open_costs = len(order.column), 0.0, 0.0, 0.0
    for cell in range(len(room.stumps)):
        state, stump = room.state[room.given + 2 * cell], room.stumps[cell]
        paid += scoring.penalty * (cell & 1 == 0 and state != _UNUSED)
        if state == _OPEN:
            open_paid += scoring.penalty * (stump > 0)
            open_costs += _costs(nodes, room, width, cell)[stump]
        elif state == _SETTLED:
            paid += scoring.penalty * (stump > 0)
    cost, n = _cost(order, scoring, room, intp(_OPEN))
    if cost + paid + open_paid < room.standing[BEST] - gain:
        room.standing[BEST] = cost + paid + open_paid
        for cell in range(len(room.stumps)):
            room.chosen[cell >> 1, 0] = nodes.options[room.picks[cell >> 1], 0]
            room.chosen[cell >> 1, 1 + (cell & 1)] = room.stumps[cell]
    cell = _most_to_blame(room, n)
    if cell < 0:
        return False
    cost, n = _cost(order, scoring, room, intp(_SETTLED))
    if cost + paid + open_costs >= room.standing[BEST] - gain:
        return False
    own = _costs(nodes, room, width, cell)[room.stumps[cell]]
    room.others[level] = cost + paid + open_costs - own
    _place(nodes, room, width, cell, intp(0), intp(_SETTLED))
    _list_rivals(order, room, n, cell, level)
    return True


@inner
def _try_stumps(
    order: Order, scoring: Scoring, nodes: Nodes, room: Room, gain: float, limit: float, stop: Any
) -> None:
    """Under the present tops."""
    no_unrolling()
    width, stack = len(order.column), room.stack
    for cell in range(len(room.stumps)):
        best, slot = nodes.options[room.picks[cell >> 1], 1 + (cell & 1)], room.given + 2 * cell
        _place(nodes, room, width, cell, max(best, 0), intp(_OPEN if best >= 0 else _SETTLED))
        if best == ABSENT:
            room.state[slot] = _UNUSED
    level = intp(0)
    level += _visit(order, scoring, nodes, room, gain, level) - 1
    while level >= 0 and room.standing[WORK] < limit and not is_set(stop):
        cell, stump = stack[level, 0], stack[level, 1]
        costs, slack = (
            _costs(nodes, room, width, cell),
            room.standing[BEST] - gain - room.others[level],
        )
        while stump < width:
            if costs[stump] < slack:
                _place(nodes, room, width, cell, stump, intp(_SETTLED))
                # A stump whose own sides are out of order has paid for that in its cost.
                is_plain = order.rank[2 * stump] == 0
                if not (is_plain and _clashes(order, scoring, room, level, slack - costs[stump])):
                    break
            stump += 1
        room.standing[WORK] += stump - stack[level, 1]
        stack[level, 1] = stump + 1
        if stump < width:
            level += _visit(order, scoring, nodes, room, gain, level + 1)
        else:
            best = nodes.options[room.picks[cell >> 1], 1 + (cell & 1)]
            _place(nodes, room, width, cell, best, intp(_OPEN))
            level -= 1


@entry
def solve(
    order: Order, scoring: Scoring, nodes: Nodes, room: Room, gain: float, limit: float, stop: Any
) -> None:
    """Lower `standing[BEST]`, the cost of the given leaves and the subtrees, by `gain` at a time.

    It has tried everything, unless the work reached the `limit` or `stop` was set.
    """
    no_unrolling()
    n_nodes, picks = len(room.picks), room.picks
    for slot in range(room.given, len(room.state)):
        room.state[slot] = _UNUSED
        for at in range(room.paths.shape[1]):
            room.paths[slot, at] = nodes.paths[(slot - room.given) >> 2, at]
    given, _ = _cost(order, scoring, room, intp(_SETTLED))
    if n_nodes == 0:
        room.standing[BEST] = given
    for node in range(n_nodes):
        picks[node] = nodes.starts[node]
    node = n_nodes - 1  # the picks after it are the first of their nodes
    while node >= 0 and room.standing[WORK] < limit and not is_set(pointer(stop)):
        bound = np.inf
        if picks[node] < nodes.starts[node + 1]:
            bound = given
            for each in range(n_nodes):
                bound += nodes.bounds[picks[each]]
        if bound < room.standing[BEST] - gain:
            _try_stumps(order, scoring, nodes, room, gain, limit, pointer(stop))
            node = n_nodes - 1
        else:
            picks[node], node = nodes.starts[node], node - 1
        if node >= 0:
            picks[node] += 1
