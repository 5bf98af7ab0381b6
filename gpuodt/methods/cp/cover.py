"""The cover relation: a node's counts are those of the rows that its ancestors' tests let through.

CP-SAT takes no propagator of ours, so the paper's CoverSize is spelled out, for each level in the
smaller of two ways. Only the child for yes needs it, since the counts of siblings add up.

* By paths: for each choice of the ancestors' tests, the bitsets give the counts under every test.
  Its size does not depend on the rows.
* By rows: a Boolean says that a stored row reaches a node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import groupby, islice, permutations
from math import perm
from typing import Any, NamedTuple

import numpy as np

from gpuodt.data.bitsets import unpack
from gpuodt.methods.cp.instance import Instance
from gpuodt.methods.cp.variables import Variables, path_to

MAX_TERMS = 2 * 10**7

# Paths propagate far better, so they are taken up to this size even where rows are smaller.
_PATH_TERMS = 1_500_000
_VARIABLE_TERMS = 16  # a row's Boolean and its clauses weigh about as much as so many terms
_CHUNK = 64


class Offer(NamedTuple):
    """What a node may ask, given its ancestors' tests."""

    node: int
    path: tuple[int, ...]
    tests: list[int]
    bound: int = 0  # on the errors of its subtree


def _terms(instance: Instance, level: int) -> tuple[int, int]:
    """The size of one level by paths, and by rows."""
    n_tests, bits = len(instance.tests), instance.bits
    by_paths = perm(n_tests, level) * (n_tests + _VARIABLE_TERMS) * bits.n_classes
    return by_paths << level, bits.n_stored * (n_tests // 2 + _VARIABLE_TERMS) << level


def path_levels(instance: Instance, depth: int) -> int:
    """How many levels from the root go by paths. Refuses a model that is too large to build."""
    sizes = [_terms(instance, level) for level in range(depth)]
    paths, rows = ([size[way] for size in sizes] for way in (0, 1))
    if sum(paths) <= min(max(_PATH_TERMS, sum(rows)), MAX_TERMS):
        return depth
    if sum(rows) > MAX_TERMS:
        raise ValueError(
            f"The constraint model would have {min(sum(paths), sum(rows)):,} terms; the limit is "
            f"{MAX_TERMS:,}. Lower max_depth or max_thresholds, or fit on a sample. Without side "
            "constraints, use OptimalTreeClassifier."
        )
    return next(level for level in range(depth) if level == depth - 1 or paths[level] > rows[level])


class Cover:
    def __init__(
        self, sat: Any, model: Any, instance: Instance, v: Variables, poll: Callable[[], None]
    ) -> None:
        self._sum, self._weighted = sat.LinearExpr.sum, sat.LinearExpr.weighted_sum
        self._model, self._instance, self._v, self._poll = model, instance, v, poll

    def post(self, depth: int, splits_pure: bool) -> None:
        """Allow every tree of up to `depth` levels. With `splits_pure`, a pure node may split."""
        first_by_rows, first_leaf = 2 ** path_levels(self._instance, depth) - 1, 2**depth - 1
        for node in range(first_by_rows):
            self._by_paths(node, splits_pure, is_last=2 * node + 1 >= first_leaf)
        self._model.add_bool_and([~each for each in self._v.is_split[first_leaf:]])
        if first_by_rows < first_leaf:
            self._by_rows(first_leaf)

    def post_only(self, offers: Iterable[Offer]) -> None:
        """Allow only these tests. Both children of each must have an offer, if they could split."""
        model, v = self._model, self._v
        for _, level in groupby(offers, lambda offer: len(offer.path)):
            while chunk := list(islice(level, _CHUNK)):
                self._poll()
                steps = [list(zip(path_to(each.node), each.path, strict=True)) for each in chunk]
                _, yes = self._survey(steps)
                for (node, _, tests, bound), each, sizes in zip(chunk, steps, yes, strict=True):
                    taken = [v.splits[ancestor][f] for (ancestor, _), f in each]
                    asked = [v.splits[node][f] for f in tests]
                    model.add_bool_or([~v.is_split[node], *(~x for x in taken), *asked])
                    if bound:
                        model.add(v.errors[node] >= bound).only_enforce_if(taken)
                    if tests:
                        self._count(node, taken, asked, sizes[tests])

    def _survey(self, paths: list[list[tuple[tuple[int, bool], int]]]) -> tuple[Any, Any]:
        """Each step of a path is an ancestor with its answer, and then its test."""
        itemset = self._instance.itemset
        return self._instance.survey([itemset((f, yes) for (_, yes), f in each) for each in paths])

    def _count(self, node: int, taken: list[Any], asked: list[Any], sizes: Any) -> None:
        for count, each in zip(self._v.counts[2 * node + 1], sizes.T.tolist(), strict=True):
            self._model.add(count == self._weighted(asked, each)).only_enforce_if(taken)

    def _by_paths(self, node: int, splits_pure: bool, is_last: bool) -> None:
        model, instance, v = self._model, self._instance, self._v
        path = path_to(node)
        choices = list(permutations(range(len(instance.tests)), len(path)))
        for first in range(0, len(choices), _CHUNK):
            self._poll()
            steps = [list(zip(path, c, strict=True)) for c in choices[first : first + _CHUNK]]
            whole, yes = self._survey(steps)
            no = whole - yes
            leaf = (whole.sum(axis=2) - whole.max(axis=2))[:, 0]
            legal = np.minimum(yes.sum(axis=2), no.sum(axis=2)) >= instance.min_leaf
            if not splits_pure:
                legal &= leaf[:, None] > 0
            stumps = whole.sum(axis=2) - yes.max(axis=2) - no.max(axis=2)
            bound = np.where(legal, stumps, leaf[:, None]).min(axis=1, initial=instance.bits.n_rows)
            for at, each in enumerate(steps):
                taken = [v.splits[ancestor][f] for (ancestor, _), f in each]
                if is_last and instance.tests and bound[at]:
                    # Redundant: no prediction beats the majority's, and no test the best one.
                    model.add(v.errors[node] >= int(bound[at])).only_enforce_if(taken)
                if not legal[at].any():
                    model.add_bool_or([~v.is_split[node], *(~asked for asked in taken)])
                    continue
                self._count(node, taken, v.splits[node], yes[at])

    def _by_rows(self, first_leaf: int) -> None:
        model, instance, v, bits = self._model, self._instance, self._v, self._instance.bits
        stored = np.flatnonzero(unpack(bits.columns[0]))
        segment = np.searchsorted(bits.segment_start, stored // 64, "right") - 1
        labels, weights = bits.segment_class[segment], bits.segment_weight[segment]
        answers = instance.literals % 2 == unpack(bits.columns[instance.literals // 2])[:, stored].T
        reach = {0: [model.new_constant(1)] * len(stored)}
        for node in range(first_leaf):
            splits, left, right = np.array(v.splits[node] + [None])[:-1], [], []
            for row, here in enumerate(reach.pop(node)):
                if row % _CHUNK == 0:
                    self._poll()
                # The shorter of two sums that say the same, as one test at most is asked.
                if 2 * answers[row].sum() <= len(splits):
                    says_yes = self._sum(splits[answers[row]].tolist())
                else:
                    says_yes = v.is_split[node] - self._sum(splits[~answers[row]].tolist())
                left.append(model.new_bool_var(""))
                model.add(left[-1] == says_yes).only_enforce_if(here)
                if 2 * node + 1 >= first_leaf:
                    model.add_implication(left[-1], here)
                else:
                    right.append(model.new_bool_var(""))
                    model.add_exactly_one(left[-1], right[-1], ~here)
            reach[2 * node + 1], reach[2 * node + 2] = left, right
            for label, count in enumerate(v.counts[2 * node + 1]):
                members = np.flatnonzero(labels == label)
                sizes = weights[members].tolist()
                model.add(count == self._weighted([left[row] for row in members], sizes))
