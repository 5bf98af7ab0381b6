"""The ways in which a fitted tree leaves the library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.labels import read_labels
from gpuodt.estimators.fitting.inputs import read_columns, read_weights
from gpuodt.tree import Tree, python, sql
from gpuodt.tree.labels import plain_label
from gpuodt.tree.outcomes import Classes, Outcome, Values

if TYPE_CHECKING:
    import pandas as pd
    from onnx import ModelProto
    from sklearn.pipeline import Pipeline
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class Exports:
    def _fitted_tree(self) -> Tree:
        raise NotImplementedError

    def leaf_table(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        label: Any = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """A row for each leaf: its rule, its rows, their rate or mean with an interval, and lift.

        The index holds the numbers that `apply` gives. The leaves are in the order of the model's
        own probability or prediction, highest first, whichever rows are counted.

        Parameters
        ----------
        X, y, sample_weight : optional
            The rows to count; by default, those of the fit. Without `y`, rows are only counted.
        label : optional
            The class whose rate is shown: by default the last of two, and among more each leaf's
            own. For a regressor of several outputs, an output's name; by default the last.
        confidence : float, default=0.95
            Of the interval from `low` to `high`: Wilson's for a rate, and Student's for a mean.
        """
        from gpuodt.tree.leaf_table import Sample, leaf_table

        tree = self._fitted_tree()
        if X is None:
            if y is not None or sample_weight is not None:
                raise ValueError("leaf_table got y or sample_weight without X. Pass X too.")
            return leaf_table(tree, None, label, confidence)
        leaves = tree.apply(X, type(self).__name__)
        targets = None if y is None else read_targets(tree.outcome, y, len(leaves))
        weights = read_weights(sample_weight, len(leaves))
        if weights is not None:  # as in a fit, a row of weight 0 is left out
            kept = weights > 0
            leaves, weights = leaves[kept], weights[kept]
            targets = None if targets is None else targets[kept]
        return leaf_table(tree, Sample(leaves, targets, weights), label, confidence)

    def to_sql(self, output: str = "prediction", *, label: Any = None) -> str:
        """One `CASE` expression to put in a `SELECT`, or for several outputs a list of named ones.

        Parameters
        ----------
        output : {"prediction", "probability", "leaf"}, default="prediction"
            What it gives for a row: as `predict`, one column of `predict_proba`, or as `apply`.
        label : optional
            The class whose probability is given; by default the last of `classes_`.
        """
        return sql.to_sql(self._fitted_tree(), output, label)

    def to_python(self, output: str = "prediction", *, label: Any = None) -> str:
        """The source of a function `predict(row)` that needs only the standard library.

        `row` maps column names to values, or is a sequence if the training table had no names.
        `output` and `label` are as for `to_sql`.
        """
        return python.to_python(self._fitted_tree(), output, label)

    def to_onnx(self) -> ModelProto:
        """The tree as an ONNX model. This needs the extra `onnx`.

        Each column that the tree asks about is an input of that name, of shape (rows, 1), and its
        `doc_string` says how to give a missing value. A classifier's outputs are `label` and
        `probabilities`, and a regressor's is `value`.
        """
        tree = self._fitted_tree()
        from gpuodt.tree.onnx_model import to_onnx

        return to_onnx(tree)

    def onnx_inputs(self, X: Any) -> dict[str, NDArray[Any]]:
        """Any table that `predict` takes, as the arrays to feed to the model of `to_onnx`."""
        from gpuodt.tree.onnx_inputs import encode_inputs

        return encode_inputs(self._fitted_tree(), X, type(self).__name__)

    def to_sklearn(self) -> DecisionTreeClassifier | DecisionTreeRegressor | Pipeline:
        """The same tree as a fitted scikit-learn one, for tools such as SHAP and dtreeviz.

        If the training table had categories, times or missing values, or a cut is too fine for
        float32, this is a `Pipeline` that takes the raw table and ends in that tree.
        """
        from gpuodt.tree.sklearn_tree import to_sklearn

        return to_sklearn(self._fitted_tree())


def read_targets(outcome: Outcome, y: Any, n_rows: int) -> NDArray[Any]:
    """Positions in the classes, with one past them for any other label; or [rows, outputs]."""
    if isinstance(outcome, Classes):
        classes, numbers = read_labels(y, n_rows)
        known = {plain_label(label): at for at, label in enumerate(outcome.classes)}
        positions = np.array([known.get(plain_label(label), len(known)) for label in classes])
        if positions.min() == len(known):
            raise ValueError(
                f"y holds labels such as {plain_label(classes[0])!r}, and none of the model's "
                f"classes, such as {next(iter(known))!r}. Spell them as they were in the fit."
            )
        return positions[numbers]
    if not isinstance(outcome, Values):
        raise ValueError(f"A tree of {outcome.kind} has no rate or mean to show. Leave out y.")
    values = read_columns(y, n_rows, "y")
    if values.shape[1] != len(outcome.names):
        raise ValueError(f"y has {values.shape[1]} outputs, and the model {len(outcome.names)}.")
    return values
