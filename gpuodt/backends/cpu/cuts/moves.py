"""`cuts.moves.best_moves` as one walk down each axis, in which the rows change sides."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.cpu.simd import (
    load,
    maximum,
    no_unrolling,
    offset,
    pointer,
    prefetch,
    splat,
    store,
    zeros,
)
from gpuodt.backends.cpu.sums.doubles import floor, poisson_term
from gpuodt.backends.cpu.target import entry, inline
from gpuodt.backends.cuts.moves import BestMoves, Level, Moves, no_moves
from gpuodt.backends.cuts.table import Table
from gpuodt.data.threads import thread_count
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED

_AHEAD = 16  # rows
_THREAD_ROWS = 1 << 15  # an axis of fewer is not worth handing to a thread
_ROWS, _SCORE, _INPUTS = range(3)  # of a leaf's state
_TOTAL, _SMALL, _LAST, _BEST, _LOW, _HIGH = range(6)  # of a node's


class _Rule(NamedTuple):
    kind: int
    unit: float
    n_inputs: int
    min_leaf: int


def compiled_moves(table: Table, n_jobs: int | None) -> BestMoves:
    n_threads = thread_count(n_jobs)
    inputs, data = np.ascontiguousarray(table.inputs.T), table.data
    rule = _Rule(table.leaf.kind, table.leaf.unit, inputs.shape[1], table.min_leaf)

    def best_moves(level: Level) -> Moves:
        moves = no_moves(table, level)
        leaves = np.zeros((len(level.owners), _INPUTS + rule.n_inputs))
        nodes = np.zeros((moves.score.shape[1], _HIGH + 1))
        _walk(rule, inputs, level, data.order[0], data.first_cut[0], leaves, nodes, True)
        nodes[:, _LAST], nodes[:, _BEST] = np.inf, -np.inf

        def walk(axis: int) -> None:
            own, along = nodes.copy(), (data.order[axis], data.first_cut[axis])
            _walk(rule, inputs, level, *along, leaves.copy(), own, False)
            moves.score[axis] = own[:, _BEST]
            moves.cut[axis] = np.maximum(own[:, _LOW] + own[:, _HIGH] - 1, 0) // 2

        with ThreadPoolExecutor(n_threads) as pool:
            is_long = n_threads > 1 and data.n_rows >= _THREAD_ROWS
            list((pool.map if is_long else map)(walk, range(len(data.order))))
        return moves

    return best_moves


@inline
def _write_score(rule: _Rule, leaf: Any) -> None:
    sums, zero = offset(leaf, _INPUTS), zeros(leaf, 1)
    score, unit = zero, splat(rule.unit, zero)
    if rule.kind == LEAST_SUM:
        for k in range(rule.n_inputs):
            score = maximum(score, load(sums, k, zero))
    elif rule.kind == SQUARED:
        for k in range(1, rule.n_inputs):
            score = score + load(sums, k, zero) * load(sums, k, zero)
        score = floor(score / maximum(load(sums, 0, zero), splat(1.0, zero)) * unit)
    else:
        for k in range(1, rule.n_inputs):
            score = score + poisson_term(load(sums, k if k > 1 else 0, zero), load(sums, 1, zero))
        score = floor(score * unit)
    store(leaf, _SCORE, score)


@inline
def _change(rule: _Rule, node: Any, leaf: Any, inputs: Any, sign: float) -> None:
    """A row joins a leaf, or leaves it."""
    score, rows = leaf[_SCORE], leaf[_ROWS]
    leaf[_ROWS] = rows + sign
    for k in range(rule.n_inputs):
        leaf[_INPUTS + k] += sign * inputs[k]
    _write_score(rule, leaf)
    node[_TOTAL] += leaf[_SCORE] - score
    if rule.min_leaf > 1:
        node[_SMALL] += (0 < rows + sign < rule.min_leaf) - (0 < rows < rule.min_leaf)


@entry
def _walk(
    rule: _Rule,
    inputs: Any,
    level: Level,
    order: Any,
    first_cut: int,
    leaves: Any,
    nodes: Any,
    is_start: bool,
) -> None:
    """Take each row from "no" to "yes". At the start, only put them all on the side of "no"."""
    no_unrolling()
    values, reached, owners = pointer(inputs), pointer(level.leaves), pointer(level.owners)
    along, rank, width, n_rows = pointer(order), first_cut + 0, leaves.shape[1], len(order)
    for at in range(n_rows):
        row = at
        if not is_start:
            row, ahead = along[at] >> 1, along[min(at + _AHEAD, n_rows - 1)] >> 1
            prefetch(offset(reached, 2 * ahead))
            prefetch(offset(values, ahead * rule.n_inputs))
        rank += along[at] & 1
        no = reached[2 * row]
        if no < 0:
            continue
        node = offset(pointer(nodes), owners[no] * (_HIGH + 1))
        own = offset(values, row * rule.n_inputs)
        if not is_start:
            if node[_TOTAL] > node[_BEST] and rank > node[_LAST] and not node[_SMALL]:
                node[_BEST], node[_LOW], node[_HIGH] = node[_TOTAL], node[_LAST], rank
            node[_LAST] = rank
            _change(rule, node, offset(pointer(leaves), reached[2 * row + 1] * width), own, 1.0)
        _change(rule, node, offset(pointer(leaves), no * width), own, 1.0 if is_start else -1.0)
