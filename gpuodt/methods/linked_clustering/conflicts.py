"""Whether the links can be honoured at all, and if not, which of them are at fault."""

from __future__ import annotations

from contextlib import closing, suppress

import numpy as np

from gpuodt.errors import InfeasibleError
from gpuodt.methods.linked_clustering import clauses
from gpuodt.methods.linked_clustering.formula import Formula
from gpuodt.methods.linked_clustering.problem import Problem
from gpuodt.methods.linked_clustering.sat import Sat
from gpuodt.search.budget import OutOfTime

_SLICE = 10_000  # conflicts
_MOST_TRIMMED = 200  # links


def check_links(problem: Problem) -> None:
    """Raise an InfeasibleError unless some clustering, of any shape, honours the links.

    With groups enough, it suffices to colour them: a spare cluster can take any one group.
    """
    links, n_clusters = problem.links, problem.task.n_clusters
    links.check(n_clusters)
    ends = links.groups[links.needed.cannot]
    if np.bincount(ends.ravel()).max(initial=0) < n_clusters:
        return
    together = np.concatenate([links.needed.must, links.equal])
    apart, order = links.needed.cannot, links.by_entanglement()
    with closing(Sat(problem.poll)) as sat:
        formula = Formula(sat.add, problem.poll, problem.points.ranks, n_clusters, None, order)
        formula.number_clusters(order)
        switches = formula.new(len(together) + len(apart))
        formula.add_pairs(clauses.same, together, -switches[: len(together)])
        formula.add_pairs(clauses.apart, apart, -switches[len(together) :])
        while (answer := sat.solve(_SLICE, switches.tolist())) is None:
            pass
        if answer:
            return
        core = sat.core()
        with suppress(OutOfTime):
            for switch in sorted(core)[:_MOST_TRIMMED]:
                others = [each for each in core if each != switch]
                if switch in core and sat.solve(_SLICE // 10, others) is False:
                    core = sat.core()
    at = np.sort(core) - switches[0]
    chain = links.spell(
        together[at[at < len(together)]].tolist(),
        apart[at[at >= len(together)] - len(together)].tolist(),
    )
    raise InfeasibleError(
        f"The links need more than {n_clusters} clusters, at any depth: {chain}. Raise "
        "n_clusters, or remove one of these links."
    )
