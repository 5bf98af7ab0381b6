"""What a classifier's labels add to the reading of a leaf's cost."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuodt.methods.queries.binding import OpenTally
from gpuodt.methods.queries.places import ByKind, Indices
from gpuodt.methods.queries.requirements import Labelled
from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.impurity import Impurity
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Objective

_FEW_KINDS = 16
_TIE = 1e-12  # relative, between the costs of two classes


def chooser(objective: Objective, labelled: Labelled | None) -> Callable[[Reals], Indices] | None:
    """Under a score of the class shares: from a leaf's sums to its first cheapest class."""
    if not (labelled and isinstance(objective, Impurity)):
        return None
    costs = 1 - np.eye(len(labelled.classes)) if labelled.costs is None else labelled.costs
    regrets = (costs - costs.min(axis=1, keepdims=True)).T

    def choose(sums: Reals) -> Indices:
        by_label = np.tensordot(regrets, objective.class_weights(sums), 1)
        return (by_label <= by_label.min(axis=0) * (1 + _TIE)).argmax(axis=0)

    return choose


def by_kinds(subject: Subject, open_tally: OpenTally) -> Callable[[Reals], ByKind | None]:
    """Takes costs [label, row], and gives None unless a row's class and groups decide them."""
    assert subject.labelled
    kinds = subject.labelled.numbers.astype(np.intp)
    for groups in subject.requirements.groups.values():
        kinds = np.unique(3 * kinds + groups.of_row, return_inverse=True)[1]
    _, first, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    tally = cache(lambda: open_tally(kinds, len(first)))

    def read(costs: Reals) -> ByKind | None:
        own = costs[:, first]
        if len(first) > _FEW_KINDS or (costs != own.take(kinds, axis=1)).any():
            return None
        return ByKind(tally(), own - own.min(axis=0))

    return read
