"""One clustering problem, and what a clustering of it costs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuodt.methods.linked_clustering.distances import Distances, Pairs
from gpuodt.methods.linked_clustering.links import NO_PAIRS, Links, Merger
from gpuodt.methods.linked_clustering.points import Ints, Points, Poll

OBJECTIVES = ("pareto", "diameter", "split")
# All pair distances are sorted once, which takes 400 MB at this size.
MAX_ROWS = 10_000
# The solver takes about 50 bytes for each.
MAX_CLAUSES = 50_000_000


@dataclass(frozen=True)
class Task:
    n_clusters: int
    depth: int | None  # None: no tree is asked for
    objective: str
    epsilon: float
    smart_pairs: bool

    @property
    def by_diameter(self) -> bool:
        return self.objective != "split"

    @property
    def by_split(self) -> bool:
        return self.objective != "diameter"

    def check_size(self, n_rows: int, n_columns: int) -> None:
        """Refuse, from the shape of the table alone, what cannot be or would not fit."""
        k, depth = self.n_clusters, self.depth
        if n_rows > MAX_ROWS:
            raise ValueError(
                f"X has {n_rows:,} rows, but clustering with links looks at every pair of rows and "
                f"takes at most {MAX_ROWS:,}. Fit on a sample that holds the linked rows, then "
                "predict the others."
            )
        if k > n_rows:
            raise ValueError(
                f"n_clusters={k} is more than the rows of X (n_samples={n_rows}), and no cluster "
                "may be empty. Lower n_clusters."
            )
        if depth is not None and depth < (least := (k - 1).bit_length()):
            raise ValueError(
                f"n_clusters={k} is more than the {2**depth} leaves of a tree of depth {depth}. "
                f"Set max_depth={least} or more, or lower n_clusters."
            )
        clauses = 4 * k * n_rows
        if depth is not None:
            by_node = n_rows * (n_columns + depth + 2 * k) + n_columns**2 // 2
            clauses += 2 ** min(depth, 64) * by_node
        advice = "Lower max_depth or n_clusters, use fewer rows or columns, or set max_depth=None."
        if clauses <= MAX_CLAUSES and not self.smart_pairs:
            by_pair = k * self.by_diameter + 2 * (k - 1) * self.by_split
            clauses += by_pair * n_rows * (n_rows - 1) // 2
            advice = "Leave smart_pairs on, or use fewer rows."
        if clauses > MAX_CLAUSES and k > 1:
            raise ValueError(
                f"This problem takes about {clauses:.2g} clauses, and the limit is "
                f"{MAX_CLAUSES:,}. {advice}"
            )


class Score(NamedTuple):
    cost: int  # the soft clauses that are broken
    diameter: float
    split: float | None
    joined: int  # the classes whose pairs all share a cluster; 0 if the split does not count
    farthest: Pairs


@dataclass(frozen=True)
class Problem:
    """A clustering costs the class of its diameter, plus the classes from that of its split up.

    Each term is left out if the objective does not ask for it.
    """

    points: Points
    links: Links
    task: Task
    poll: Poll

    @cached_property
    def distances(self) -> Distances:
        return Distances(self.points.scaled, self.task.epsilon, self.poll)

    def score(self, labels: Ints) -> Score:
        distances, task = self.distances, self.task
        farthest, split = distances.farthest(labels), distances.split(labels)
        joined = distances.n_classes if split is None else int(distances.class_of(split)) - 1
        joined *= task.by_split
        cost = self.split_cost(joined) + task.by_diameter * self._widest(farthest)
        return Score(cost, float(farthest.lengths.max(initial=0)), split, joined, farthest)

    def split_cost(self, joined: int) -> int:
        return self.task.by_split * (self.distances.n_classes - joined)

    def _widest(self, farthest: Pairs) -> int:
        return int(self.distances.class_of(farthest.lengths.max(initial=-1)))

    def too_wide(self, score: Score, cost: int, joined: int) -> Pairs:
        """Pairs in one cluster that are too long for this cost at this level, longest first."""
        classes = self.distances.class_of(score.farthest.lengths)
        return score.farthest.take(self.task.by_diameter & (classes > self.width(cost, joined)))

    def width(self, cost: int, joined: Any) -> Any:
        """The class of diameter that a cost leaves at a level of the split."""
        return cost - self.split_cost(0) + joined

    def levels_within(self, cost: int) -> Ints:
        least = self.least_width if self.task.by_diameter else 0
        return self.levels[self.width(cost, self.levels) >= least]

    def joins(self, joined: int) -> Pairs:
        """With the must-links, these pairs hold all classes up to `joined` together."""
        if not self.task.by_split:
            return Pairs(NO_PAIRS, np.empty(0))
        kept = self.merges[0]
        return kept.take(self.distances.class_of(kept.lengths) <= joined)

    def admits(self, labels: Ints) -> bool:
        return self.links.hold(labels) and self.uses_all(labels)

    def uses_all(self, labels: Ints) -> bool:
        return bool(np.bincount(labels, minlength=self.task.n_clusters).all())

    @cached_property
    def linked_width(self) -> int:
        """The highest class of a pair that is forced together; 0 if there is none."""
        return self._widest(self.distances.farthest(self.links.groups))

    @cached_property
    def least_width(self) -> int:
        """No diameter has a lower class: of one row more than there are clusters, two share one."""
        if self.task.n_clusters == len(self.points):
            return 0
        length = self.distances.far_apart(self.task.n_clusters + 1)[1]
        return max(self.linked_width, int(self.distances.class_of(length)))

    @cached_property
    def merges(self) -> tuple[Pairs, int]:
        """The split pass of smart pairs: the pairs that it keeps, and the first class to be cut.

        It is Kruskal's algorithm, so only the edges of a minimum spanning tree can be kept.
        """
        edges, merger = self.distances.spanning_tree, Merger(self.links)
        kept: list[int] = []
        for at, pair in enumerate(edges.rows.tolist()):
            self.poll()
            one, other = map(merger.find, pair)
            if one == other:
                continue
            if merger.are_apart(one, other) or len(merger) == self.task.n_clusters:
                ceiling = int(self.distances.class_of(edges.lengths[at]))
                return edges.take(np.array(kept, np.intp)), ceiling
            merger.merge(one, other)
            kept.append(at)
        raise AssertionError("Two clusters or more always cut an edge.")

    @cached_property
    def levels(self) -> Ints:
        """The values that `Score.joined` can take, ascending."""
        if not self.task.by_split:
            return np.zeros(1, np.intp)
        kept, ceiling = self.merges
        return np.unique(np.append(self.distances.class_of(kept.lengths), ceiling)) - 1

    def least_cost(self) -> int:
        joined = int(self.levels[-1])
        return self.split_cost(joined) + (self.least_width if self.task.by_diameter else 0)
