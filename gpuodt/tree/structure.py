"""The fitted tree, and what can be read off it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import Condition, Rows, Schema
from gpuodt.tree.outcomes import Classes, Outcome, Values
from gpuodt.tree.routing import route

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class Visit(NamedTuple):
    node: int
    depth: int
    parent: int  # -1 for the root
    answer: bool  # to the parent's condition


class Tree:
    """A binary decision tree. Node 0 is the root, and parents come before their children.

    Attributes
    ----------
    schema : Schema
        The columns of the training table.
    conditions : sequence of Condition or None
        Each node's question; None for a leaf.
    children : ndarray of shape (nodes, 2)
        The child for "no", then the child for "yes"; -1 for a leaf.
    outcome : Outcome
        What each node predicts, and what it knows of its training rows. A classifier's may be
        given as `counts` of shape (nodes, classes) and `classes`: a node then predicts its most
        frequent class, the first on a tie.
    targets : tuple of str
        The file's columns that held what it predicts, if the command line fitted it.
    """

    targets: tuple[str, ...] = ()

    def __init__(
        self,
        schema: Schema,
        conditions: Sequence[Condition | None],
        children: ArrayLike,
        counts: ArrayLike | Outcome,
        classes: ArrayLike = (),
    ) -> None:
        self.schema = schema
        self.conditions = conditions
        self.children: NDArray[np.intp] = np.asarray(children, np.intp)
        self.outcome = counts if isinstance(counts, Outcome) else Classes.of(counts, classes)

    def __repr__(self) -> str:
        return f"<Tree of depth {self.max_depth} with {self.n_leaves} leaves>"

    @property
    def node_count(self) -> int:
        return len(self.conditions)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def max_depth(self) -> int:
        return max(visit.depth for visit in self.walk())

    @property
    def used_columns(self) -> list[int]:
        return sorted({each.column for each in self.conditions if each is not None})

    @property
    def predictions(self) -> NDArray[Any]:
        """What each node would predict as a leaf: [nodes], or [nodes, outputs]."""
        return self.outcome.predictions

    @property
    def rows(self) -> NDArray[np.int64]:
        """The training rows that reached each node."""
        return self.outcome.rows

    @property
    def weights(self) -> NDArray[Any]:
        """The total weight of those rows."""
        return self.outcome.weights

    @property
    def by_class(self) -> Classes:
        if not isinstance(self.outcome, Classes):
            raise AttributeError(f"This tree has no classes: it holds {self.outcome.kind}.")
        return self.outcome

    @property
    def classes(self) -> NDArray[Any]:
        return self.by_class.classes

    @property
    def counts(self) -> NDArray[Any]:
        """[nodes, classes]: the training rows of each class, or their weight if they had any."""
        return self.by_class.counts

    @property
    def shares(self) -> NDArray[np.float64]:
        """[nodes, classes]: the probability that each node gives each class."""
        return self.by_class.probabilities

    @property
    def estimates(self) -> Classes | Values:
        if not isinstance(self.outcome, Classes | Values):
            raise ValueError(
                f"This needs a tree of classes or values, not one of {self.outcome.kind}."
            )
        return self.outcome

    def with_values(self, values: ArrayLike, chosen: ArrayLike | None = None) -> Tree:
        """The same splits, with other probabilities or predictions: [nodes, classes or outputs].

        A classifier's nodes predict `chosen`, positions in the classes, or else the likeliest.
        """
        outcome = self.estimates
        values = np.array(values, np.float64).reshape(outcome.observed.shape)
        if isinstance(outcome, Classes):
            chosen = values.argmax(axis=1) if chosen is None else np.asarray(chosen, np.intp)
            outcome = replace(outcome, adjusted=values, chosen=chosen)
        else:
            outcome = replace(outcome, values=values, unadjusted=outcome.observed)
        return Tree(self.schema, self.conditions, self.children, outcome)

    def walk(self, max_depth: int | None = None) -> Iterator[Visit]:
        """Visit the nodes down to `max_depth`, depth first, "yes" before "no"."""
        children = self.children.tolist()
        stack = [Visit(0, 0, -1, True)]
        while stack:
            visit = stack.pop()
            yield visit
            no, yes = children[visit.node]
            if no >= 0 and visit.depth != max_depth:
                stack.append(Visit(no, visit.depth + 1, visit.node, False))
                stack.append(Visit(yes, visit.depth + 1, visit.node, True))

    def leaves_below(self) -> list[int]:
        """The number of leaves in each node's subtree."""
        leaves = [1] * self.node_count
        for node, (no, yes) in reversed(list(enumerate(self.children.tolist()))):
            if no >= 0:
                leaves[node] = leaves[no] + leaves[yes]
        return leaves

    def apply(self, X: Any, owner: str = "OptimalTreeClassifier") -> NDArray[np.intp]:
        """The leaf that each row reaches. `owner` is the estimator that errors speak of."""
        return self.route(read_rows(self.schema, X, self.used_columns, owner))

    def route(self, rows: Rows) -> NDArray[np.intp]:
        """The same, for rows that are encoded already."""
        return route(self.conditions, self.children, self.rows, rows)

    def paths(self, leaves: NDArray[np.intp]) -> csr_matrix:
        """[len(leaves), nodes]: ones for the nodes from the root down to each given leaf."""
        from scipy.sparse import csr_matrix

        path: list[int] = []
        ends = np.zeros(self.node_count + 1, np.intp)
        by_leaf = {}
        for node, depth, _, _ in self.walk():
            path[depth:] = [node]
            if self.conditions[node] is None:
                by_leaf[node] = np.array(path)
                ends[node + 1] = len(path)
        nodes = np.concatenate([by_leaf[leaf] for leaf in sorted(by_leaf)])
        shape = (self.node_count, self.node_count)
        return csr_matrix((np.ones(len(nodes), np.intp), nodes, ends.cumsum()), shape)[leaves]

    def importances(self) -> NDArray[np.float64]:
        """Each column's part of what the splits gain, each by itself; zeros if that is nothing."""
        splits = np.flatnonzero(self.children[:, 0] >= 0)
        gains = self.outcome.gains(splits, self.children[splits])
        totals = np.zeros(len(self.schema.columns))
        columns = [each.column for each in self.conditions if each is not None]
        np.add.at(totals, np.array(columns, np.intp), gains)
        return totals / (totals.sum() or 1)
