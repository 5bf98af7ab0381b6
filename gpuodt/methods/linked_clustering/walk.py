"""A local search over trees, which supplies good clusterings and proves nothing."""

from __future__ import annotations

import numpy as np

from gpuodt.methods.linked_clustering.draft import Clustering, Draft
from gpuodt.methods.linked_clustering.points import Ints
from gpuodt.methods.linked_clustering.problem import Problem

_SLICE = 100  # moves, after which weights fade and the clock is read
_KEPT = 0.9


class Walk:
    """Changes a tree until the pairs that are required of it hold."""

    def __init__(self, problem: Problem, draft: Draft, random: np.random.Generator) -> None:
        from gpuodt.methods.linked_clustering import moves  # which imports Numba

        self._mend = moves.mend
        ranks, n_rows = problem.points.ranks, len(problem.points)
        leaves, self._poll = draft.leaves(ranks), problem.poll
        self._depth = len(draft.cuts).bit_length()
        self._state = moves.State(
            np.ascontiguousarray(ranks.T),
            *draft.copy(),
            leaves=leaves,
            labels=draft.clusters[leaves],
            pairs=np.empty((0, 3), np.intp),
            seed=random.integers(1, 2**31 - 1, 1),
            below=np.zeros((2, n_rows), np.intp),
            sides=np.zeros((2, n_rows), np.intp),
            moved=np.zeros(n_rows, np.intp),
            by_row=np.zeros(n_rows, np.intp),
            joint=np.empty((0, 3), np.intp),
            steps=np.zeros(n_rows + 1, np.intp),
            prices=np.zeros(problem.task.n_clusters, np.intp),
        )
        self.moves = 0

    @property
    def clustering(self) -> Clustering:
        state = self._state
        return Clustering(
            state.labels.copy(), Draft(state.columns, state.cuts, state.clusters).copy()
        )

    def require(self, pairs: Ints, same: bool) -> None:
        more = np.column_stack([pairs, np.full(len(pairs), -1 if same else 1)])
        pairs = np.concatenate([self._state.pairs, more])
        self._state = self._state._replace(pairs=pairs, joint=np.empty_like(pairs))

    def mend(self, last_move: int) -> bool:
        """Whether all pairs came to hold by that move."""
        while self.moves < last_move:
            self._poll()
            most = min(_SLICE - self.moves % _SLICE, last_move - self.moves)
            made = self._mend(self._state, self._depth, most)
            self.moves += most if made < 0 else max(made, 1)
            if self.moves % _SLICE == 0:
                weights = self._state.pairs[:, 2]
                weights[:] = np.sign(weights) * np.maximum(np.abs(weights) * _KEPT, 1)
            if made >= 0:
                return True
        return False
