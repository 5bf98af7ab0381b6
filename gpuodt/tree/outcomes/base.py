"""All that the exports, the plot and the model file know of what a tree predicts."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuodt.tree.fields import reals, require, whole_numbers
from gpuodt.tree.wording import counted

_DIGITS = 4


class Shading(NamedTuple):
    """The coloured bar under each node, and the legend for it."""

    names: list[str]  # printable; one colour each
    shares: NDArray[np.float64]  # [nodes, names]: lengths, which add up to at most 1
    tints: NDArray[np.integer]  # [nodes]: a leaf's colour; past the names, it has none


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """What every node would predict as a leaf, and what it knows of its training rows."""

    kind: ClassVar[str]  # in the model file
    noun: ClassVar[str]  # for one prediction

    rows: NDArray[np.int64]  # [nodes]
    weights: NDArray[Any]  # [nodes]: the rows' total weight

    @property
    @abstractmethod
    def predictions(self) -> NDArray[Any]:
        """[nodes], or [nodes, outputs] if there are several."""

    @property
    def output_names(self) -> Sequence[str]:
        return ["prediction"]

    @abstractmethod
    def title(self, node: int) -> str:
        """A leaf's prediction, on one line."""

    @abstractmethod
    def quality(self, node: int) -> str:
        """How well that prediction suits the leaf's rows."""

    def size(self, node: int) -> str:
        rows = counted(self.rows[node], "row")
        return f"{rows}, weight {rounded(self.weights[node])}" if self.is_weighted else rows

    def summary(self, node: int) -> str:
        """All that is shown beside a leaf's prediction. A picture may break it at "; "."""
        return f"{self.size(node)}, {self.quality(node)}"

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.weights != self.rows).any())

    @abstractmethod
    def shading(self) -> Shading: ...

    @abstractmethod
    def gains(self, splits: NDArray[np.intp], children: NDArray[np.intp]) -> NDArray[np.float64]:
        """What each of these splits gains by itself. `children` is [splits, 2]."""

    def details(self) -> tuple[list[str], NDArray[np.float64]]:
        """The numbers behind each node's prediction: their names, and [nodes, names]."""
        return [], np.empty((len(self.rows), 0))

    @abstractmethod
    def to_json(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """The tree's own keys in the model file, and those of its nodes as arrays by node."""

    @classmethod
    @abstractmethod
    def from_json(cls, fields: dict[str, Any], nodes: list[Any]) -> Self:
        """The inverse of `to_json`. Raises a ValueError that says what is wrong."""

    def totals(self) -> dict[str, NDArray[Any]]:
        """The arrays in which a split holds the sum of its children."""
        return {"rows": self.rows, "weights": self.weights}

    def _sizes_to_json(self) -> dict[str, NDArray[Any]]:
        return {"rows": self.rows, "weight": self.weights}


def sizes_from_json(nodes: list[Any]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    weights = reals(nodes, "weight", 0)
    require(weights.all(), "a node has no weight")
    return whole_numbers(nodes, "rows", 1), weights


def gauge(name: str, values: NDArray[np.float64], digits: int = _DIGITS) -> Shading:
    """A bar whose length places each node's value between the least and the greatest."""
    low, high = values.min(), values.max()
    lengths = (values - low) / (high - low) if high > low else np.ones(len(values))
    legend = f"{name}, from {rounded(low, digits)} to {rounded(high, digits)}"
    return Shading([legend], lengths[:, None], np.zeros(len(values), np.intp))


def digits_for(values: NDArray[np.float64]) -> int:
    """Significant digits that tell these values apart, however far from zero they lie."""
    spread, size = float(np.ptp(values)), float(np.abs(values).max())
    return min(_DIGITS + max(math.floor(math.log10(size / spread)), 0), 17) if spread else 6


def rounded(value: Any, digits: int = _DIGITS) -> str:
    """Without an exponent where the whole part can be read."""
    value = float(value) + 0.0  # no negative zero
    if 10**digits - 0.5 <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
