"""The tree of the greatest edge, by the exact search over rows that are packed once."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt import search
from gpuodt.data.bitsets import Bitsets, pack_groups
from gpuodt.data.ranks import Ranks
from gpuodt.methods.forest.sample import Ballot, Reals, Sample
from gpuodt.objectives.min_weight import with_min_weight
from gpuodt.objectives.protocol import Objective
from gpuodt.objectives.rewards import Rewards
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.recount import rows_by_node
from gpuodt.search.result import Nodes, Result

_DROP_BELOW = 0.8  # the share of rows with a dual under which packing them anew pays
_TIE = 1e-12  # between the summed rewards of a node, whose scale is that of the duals' sum
_NEGLIGIBLE = 1e-8  # on the same scale: a tenth of the gap at which a forest is optimal


class Member(NamedTuple):
    """One tree of a forest."""

    nodes: Nodes
    votes: NDArray[np.intp]  # [nodes]: the class
    ballot: Ballot


class Priced(NamedTuple):
    member: Member
    ceiling: float  # no tree has a greater edge
    result: Result


class Pricing:
    def __init__(self, bits: Bitsets, sample: Sample, problem: Problem, min_weight: float) -> None:
        """Every leaf holds the share `min_weight` of the training weight."""
        assert bits.slots is not None
        self._bits, self._sample, self._problem = bits, sample, problem
        self._min_weight, slots = min_weight, bits.slots[sample.rows]
        self._by_sample = replace(bits, slots=slots, n_rows=len(sample))  # routes the sample's rows
        self._answers = bits.packed_answers(slots)

    def price(self, duals: Reals, options: SearchOptions) -> Priced:
        """On Ctrl-C in the search, the result's status says so."""
        rewards = self._sample.rewards(duals)
        bits, counted, tests = self._rows_that_count(rewards)
        objective: Objective = Rewards(counted)
        ceiling = 0.0
        if self._min_weight:
            best, shares = counted.max(axis=1, keepdims=True), self._in_table(self._sample.shares)
            objective = with_min_weight(best - counted, shares, self._min_weight, objective.guide)
            ceiling = float(best.sum())
        objective.negligible = _NEGLIGIBLE
        problem = replace(self._problem, objective=objective)
        try:
            nodes, result = search.solve(bits, problem, options)
        except search.Interrupted as stop:
            nodes, result = stop.solution
        if tests is not None:
            nodes = nodes._replace(test=np.append(tests, -1)[nodes.test])
        ceiling += result.tolerance - result.lower_bound
        return Priced(self._member(nodes, rewards), ceiling, result)

    def _rows_that_count(self, rewards: Reals) -> tuple[Bitsets, Reals, NDArray[np.intp] | None]:
        """The search's rows, their rewards, and the table's number for each test if it differs."""
        bits = self._bits
        # Rows without a dual still fill a leaf, and ranks are not made anew.
        if self._problem.min_leaf > 1 or self._min_weight or isinstance(bits, Ranks):
            return bits, self._in_table(rewards), None
        rows = np.flatnonzero(rewards.any(axis=1))
        if len(rows) > _DROP_BELOW * len(rewards):
            return self._by_sample, rewards, None
        return pack_groups(self._answers[rows], bits.n_tests), rewards[rows], bits.source

    def _in_table(self, by_sample: Reals) -> Reals:
        """One of the table's equal rows carries the numbers of them all."""
        by_row = np.zeros((self._bits.n_rows, *by_sample.shape[1:]))
        by_row[self._sample.rows] = by_sample
        return by_row

    def _member(self, nodes: Nodes, rewards: Reals) -> Member:
        sample = self._sample
        votes, ballot = np.empty(len(nodes.test), np.intp), np.empty(len(sample), np.uint8)
        for node, rows in enumerate(rows_by_node(self._by_sample, nodes)):
            sums = rewards[rows].sum(axis=0)
            # Where the duals are indifferent, the heaviest class is the best guess.
            heavy = np.bincount(sample.labels[rows], sample.shares[rows], sample.n_classes)
            votes[node] = np.where(sums >= sums.max() - _TIE, heavy, -1).argmax()
            ballot[rows] = votes[node]  # children come after their parent
        return Member(nodes, votes, ballot)
