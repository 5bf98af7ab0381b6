"""From constraints to the rules and terms that the listing applies."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuodt import constraints as c
from gpuodt.data.restriction import Fixed
from gpuodt.methods.queries import rules as r
from gpuodt.methods.queries.places import Cells, Indices, Marks, Tally
from gpuodt.methods.queries.requirements import Groups
from gpuodt.methods.queries.subject import Subject

# From each row's kind, and the number of kinds.
OpenTally = Callable[[NDArray[np.integer], int], Tally]


def bind(subject: Subject, open_tally: OpenTally) -> r.Rules:
    """Each fairness constraint and each charge on the mean gives one term, in their order."""
    requirements, labelled = subject.requirements, subject.labelled
    column_of, n_rows = subject.column_of, subject.prepared.bits.n_rows
    n_classes = len(labelled.classes) if labelled else 1
    rules = r.Rules(names_columns=bool((requirements.restriction.kinds > 0).any()))

    @cache
    def classes() -> Tally:
        return open_tally(labelled.numbers if labelled else np.zeros(n_rows, np.uint8), n_classes)

    for number, each in enumerate(requirements.constraints):
        if isinstance(each, c.Fairness):
            groups = requirements.groups[number]
            rules.terms.append(_disparity(each, groups, open_tally(groups.of_row, 3)))
            rules.free_labels = True
        elif isinstance(each, c.ColumnCosts):
            prices = requirements.prices(each)
            charges = r.Charges(column_of, prices)
            if each.max_path is not None:
                rules.splits.append(charges.within(each.max_path))
            if each.max_mean is not None or each.penalty:
                cap = math.inf if each.max_mean is None else each.max_mean * (1 + r.ROUNDING)
                span, paid = n_rows * prices.sum() or 1.0, charges.paid(classes())
                rules.terms.append(r.Term(cap * n_rows, each.penalty or 0, 1 / n_rows, span, paid))
        elif isinstance(each, c.LDiversity):
            codes = requirements.values[number]
            n_values = int(codes.max()) + 1
            tally = open_tally(np.where(codes < 0, n_values, codes), n_values + 1)
            rules.splits.append(r.diverse(tally, n_values, each.distinct))
            if n_values < each.distinct:
                rules.leaves.append(lambda cells, labels: np.zeros(len(labels), np.bool_))
        elif isinstance(each, c.Significance):
            rules.splits.append(r.significant(classes(), n_classes, each.level))
        elif isinstance(each, c.FixedRoot):
            split, leaf = r.rooted(_root_tests(subject, each))
            rules.splits.insert(0, split)
            rules.leaves.insert(0, leaf)
        elif isinstance(each, c.Apart):
            rules.splits.insert(0, r.apart(column_of, list(map(requirements.column, each.columns))))
        elif isinstance(each, c.OnlyBelow):
            column, ancestor = map(requirements.column, (each.column, each.ancestor))
            rules.splits.insert(0, r.only_below(column_of, column, ancestor))
        elif isinstance(each, c.Predicate):
            rules.leaves.append(_asking(each, subject, classes()))
            rules.free_labels |= labelled is not None
            rules.reads_order = True
    return rules


def _disparity(fairness: c.Fairness, groups: Groups, tally: Tally) -> r.Term:
    sizes = groups.sizes
    span = int(sizes[0]) * int(sizes[1])
    # The decimal as typed: a disparity of exactly 1% meets a tolerance of 0.01.
    tolerance = fairness.tolerance
    limit = math.inf if tolerance is None else math.floor(Fraction(str(tolerance)) * span)
    return r.Term(
        limit,
        fairness.penalty or 0,
        1 / span,
        span,
        at_leaves=r.disparity_at_leaves(tally, sizes, groups.positive),
        label=groups.positive,
        by_row=np.array([sizes[1], -sizes[0], 0.0])[groups.of_row],
    )


def _root_tests(subject: Subject, root: c.FixedRoot) -> Marks:
    if root.threshold is None and root.categories is None:
        return subject.column_of == subject.requirements.column(root.column)
    questions, tests = subject.prepared.questions, subject.prepared.bits.source
    assert isinstance(questions, list)
    return np.array([False, *(isinstance(questions[test], Fixed) for test in tests)])


def _asking(predicate: c.Predicate, subject: Subject, classes: Tally) -> r.LeafRule:
    def rule(cells: Cells, labels: Indices) -> Marks:
        counts = cells.pick(cells.places.read(classes)).T.tolist()
        leaves = map(subject.leaf, cells.paths.tolist(), counts, labels.tolist())
        return np.array([verdict(predicate, leaf) for leaf in leaves], np.bool_)

    return rule


def verdict(predicate: c.Predicate, leaf: c.Leaf) -> bool:
    answer = predicate.function(leaf)
    if not isinstance(answer, bool | np.bool_):
        raise ValueError(f"{predicate!r} must return True or False, but gave {answer!r:.80}.")
    return bool(answer)
