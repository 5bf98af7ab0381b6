"""A raw table as the float32 matrix that a scikit-learn tree reads."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import question

_LARGEST = np.float32(1e30)  # scikit-learn refuses what overflows float32, alone or in a sum


class Feature(NamedTuple):
    """One column of the matrix: a column's own numbers, or the answer to one question as 0 or 1."""

    name: str
    column: int
    conditions: tuple[Condition, ...]  # those that are asked of it
    is_answer: bool


def holds_plain_numbers(column: Column) -> bool:
    return column.kind in ("number", "boolean") and not (column.spelling or column.has_missing)


def float32_cut(condition: Condition) -> np.float32 | None:
    """The threshold as scikit-learn needs it, or None if float32 is too coarse for it."""
    if condition.operator != "<=":
        return np.float32(0.5) if condition.operator == "is true" else None
    # scikit-learn rounds its input to float32. A value equal to the threshold stays on its side
    # only if the threshold is rounded alike.
    cut = Decimal(str(condition.threshold))
    # The next number of as many decimals is the nearest that such a column is expected to hold.
    above = cut + min(Decimal(1), Decimal(1).scaleb(int(cut.as_tuple().exponent)))
    with np.errstate(over="ignore"):
        rounded, rounded_above = np.array([float(cut), float(above)]).astype(np.float32)
    return rounded if rounded < rounded_above and abs(rounded) < _LARGEST else None


def features_of(tree: Tree) -> list[Feature]:
    """Those that the tree needs. A lone leaf gets one, since scikit-learn takes no empty matrix."""
    features = []
    asked = [each for each in dict.fromkeys(tree.conditions) if each]
    asked = asked or [Condition(0, "is missing", missing=True)]
    for number in sorted({each.column for each in asked}):
        column = tree.schema.columns[number]
        own = tuple(each for each in asked if each.column == number)
        if column.kind == "number" and not column.has_missing and _stay_apart(own):
            features.append(Feature(column.name, number, own, False))
        else:
            features += [Feature(question(each, column), number, (each,), True) for each in own]
    # Two questions read alike if they differ only about missing values that training lacked.
    seen = set()
    for at, feature in enumerate(features):
        name = feature.name
        while name in seen:
            name += "'"
        seen.add(name)
        features[at] = feature._replace(name=name)
    return features


def _stay_apart(conditions: Sequence[Condition]) -> bool:
    cuts = {each.threshold: float32_cut(each) for each in conditions}
    return None not in cuts.values() and len(set(cuts.values())) == len(cuts)


class TreeFeatures(TransformerMixin, BaseEstimator):
    """The first step of `to_sklearn()`'s pipeline. It reads a table as the model's `predict` does.

    Attributes
    ----------
    columns_ : ndarray of str
        For each feature, the name of the table's column that it comes from.
    """

    def __init__(self, schema: Schema, features: Sequence[Feature]) -> None:
        self.schema, self.features = schema, features

    @property
    def columns_(self) -> NDArray[Any]:
        return np.array([self.schema.names[each.column] for each in self.features], object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> Self:
        """There is nothing to learn: the features are those of the exported tree."""
        return self

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        return np.array([each.name for each in self.features], object)

    def transform(self, X: Any) -> pd.DataFrame:
        wanted = (each.column for each in self.features)
        values = read_rows(self.schema, X, wanted, type(self).__name__).values
        columns = {each.name: _encoded(each, values[each.column]) for each in self.features}
        return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame) else None)


def _encoded(feature: Feature, values: NDArray[Any]) -> NDArray[np.float32]:
    if feature.is_answer:
        return feature.conditions[0].holds(values).astype(np.float32)
    rounded = values.astype(np.float64).clip(-_LARGEST, _LARGEST).astype(np.float32)
    for condition in feature.conditions:
        # A value just above a cut must not be rounded onto it.
        cut: Any = float32_cut(condition)
        rounded[(rounded <= cut) & ~condition.holds(values)] = np.nextafter(cut, _LARGEST)
    return rounded
