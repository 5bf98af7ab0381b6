"""Nodes that hold real numbers: a regressor's predictions, or the centres of clusters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuodt.tree.fields import field, reals, require, texts, vectors, whole_numbers
from gpuodt.tree.outcomes.base import Outcome, Shading, digits_for, gauge, rounded, sizes_from_json
from gpuodt.tree.wording import shown

_MEASURES = ("squared_error", "absolute_error", "own")
_MOST_SHOWN = 6  # outputs in a title


@dataclass(frozen=True, eq=False)
class _Points(Outcome):
    values: NDArray[np.float64]  # [nodes, outputs]
    names: Sequence[str]  # [outputs]
    losses: NDArray[np.float64]  # [nodes]: the objective on the node's rows, were it a leaf

    @cached_property
    def _digits(self) -> list[int]:
        return [digits_for(column) for column in self.values.T[:_MOST_SHOWN]]

    def _spelt(self, node: int) -> str:
        shown_outputs = zip(self.names, self.values[node], self._digits, strict=False)
        parts = [f"{shown(name)} = {rounded(x, digits)}" for name, x, digits in shown_outputs]
        return ", ".join(parts + ["…"] * (len(self.names) > _MOST_SHOWN))

    def shading(self) -> Shading:
        name = "share of the weight" if self.is_weighted else "share of the rows"
        shares = self.weights / self.weights[0]
        return Shading([name], shares[:, None], np.zeros(len(shares), np.intp))

    def gains(self, splits: NDArray[np.intp], children: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.maximum(self.losses[splits] - self.losses[children].sum(axis=1), 0)


@dataclass(frozen=True, eq=False)
class Values(_Points):
    kind = "values"
    noun = "prediction"

    measure: str  # of `losses`: "squared_error", "absolute_error" or "own"
    # [nodes, outputs]: the values that `losses` are about, if the nodes predict others.
    unadjusted: NDArray[np.float64] | None = None

    @property
    def observed(self) -> NDArray[np.float64]:
        """[nodes, outputs]: what suits each node's own training rows best."""
        return self.values if self.unadjusted is None else self.unadjusted

    @property
    def predictions(self) -> NDArray[np.float64]:
        return self.values[:, 0] if len(self.names) == 1 else self.values

    @property
    def output_names(self) -> Sequence[str]:
        return ["prediction"] if len(self.names) == 1 else self.names

    @property
    def impurities(self) -> NDArray[np.float64]:
        return self.losses / self.weights / len(self.names)

    def title(self, node: int) -> str:
        if len(self.names) == 1:
            return rounded(self.values[node, 0], self._digits[0])
        return self._spelt(node)

    def quality(self, node: int) -> str:
        mean = self.losses[node] / self.weights[node] / len(self.names)
        if self.measure == "squared_error":
            moved = np.square(self.values[node] - self.observed[node]).mean()
            loss = f"RMSE {rounded(math.sqrt(mean + moved))}"
        elif self.measure == "absolute_error":
            loss = f"MAE {rounded(mean)}"
        else:
            loss = f"cost {rounded(self.losses[node])}"
        if self.unadjusted is None:
            return loss
        observed = ", ".join(map(rounded, self.unadjusted[node], self._digits))
        # Only a squared error follows from the stored loss when the prediction moves.
        joint = ", " if self.measure == "squared_error" else " with "
        return f"observed {observed}{joint}{loss}"

    def shading(self) -> Shading:
        if len(self.names) == 1:
            return gauge("prediction", self.values[:, 0], self._digits[0])
        return super().shading()

    def to_json(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields = {"outcome": self.kind, "outputs": list(self.names), "measure": self.measure}
        by_node = {"value": self.values, "loss": self.losses}
        if self.unadjusted is not None:
            by_node["observed"] = self.unadjusted
        return fields, self._sizes_to_json() | by_node

    @classmethod
    def from_json(cls, fields: dict[str, Any], nodes: list[Any]) -> Self:
        names, measure = texts(fields, "outputs"), field(fields, "measure", str)
        require(measure in _MEASURES, f"{measure!r} is not a known measure")
        losses = reals(nodes, "loss", -math.inf if measure == "own" else 0)
        values = vectors(nodes, "value", len(names))
        observed = vectors(nodes, "observed", len(names)) if "observed" in nodes[0] else None
        return cls(*sizes_from_json(nodes), values, names, losses, measure, observed)


@dataclass(frozen=True, eq=False)
class Clusters(_Points):
    """`values` are the centres, and `names` the columns that distances are measured in."""

    kind = "clusters"
    noun = "cluster"

    numbers: NDArray[np.int64]  # [nodes]: each leaf's own cluster, from 0; -1 for a split

    @property
    def predictions(self) -> NDArray[np.int64]:
        return self.numbers

    @property
    def centres(self) -> NDArray[np.float64]:
        """[clusters, names], by cluster number."""
        return self.values[np.argsort(self.numbers)[np.count_nonzero(self.numbers < 0) :]]

    def title(self, node: int) -> str:
        return f"cluster {self.numbers[node]} around {self._spelt(node)}"

    def quality(self, node: int) -> str:
        return f"RMS distance {rounded(math.sqrt(self.losses[node] / self.weights[node]))}"

    def details(self) -> tuple[list[str], NDArray[np.float64]]:
        return [f"centre of {name}" for name in self.names], self.values

    def to_json(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        by_node: dict[str, NDArray[Any]] = {"centre": self.values, "loss": self.losses}
        fields = {"outcome": self.kind, "outputs": list(self.names)}
        return fields, self._sizes_to_json() | {"cluster": self.numbers} | by_node

    @classmethod
    def from_json(cls, fields: dict[str, Any], nodes: list[Any]) -> Self:
        names, numbers = texts(fields, "outputs"), whole_numbers(nodes, "cluster", -1)
        columns = [column["name"] for column in fields["columns"]]
        require(set(names) <= set(columns), "'outputs' names a column that the tree lacks")
        is_leaf = np.array(["if" not in node for node in nodes])
        require(
            sorted(numbers[is_leaf]) == list(range(is_leaf.sum()))
            and (numbers[~is_leaf] < 0).all(),
            "the leaves are not the clusters 0, 1, 2 and so on",
        )
        centres = vectors(nodes, "centre", len(names))
        return cls(*sizes_from_json(nodes), centres, names, reals(nodes, "loss", 0), numbers)
