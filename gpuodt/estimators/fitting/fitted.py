"""What every estimator with one fitted tree can do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gpuodt.estimators.fitting.base import TableEstimator, accuracy
from gpuodt.estimators.fitting.exports import Exports
from gpuodt.search.result import Result, claim
from gpuodt.tree import Tree, text
from gpuodt.tree.outcomes import Classes, Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from scipy.sparse import csr_matrix


class TreeEstimator(Exports, TableEstimator):
    """Predictions and exports, and how a tree becomes the fitted state."""

    _outcome: ClassVar[type] = Outcome  # what the tree of a model file must hold

    def _adopt(self, tree: Tree, result: Result) -> None:
        """Replace the fitted state. Nothing here can fail, so a failed refit loses nothing."""
        self.tree_, self.result_ = tree, result
        self._adopt_columns(tree.schema)

    def _finish(self, tree: Tree, result: Result) -> None:
        """Keep what a method found, and only then pass on a Ctrl-C that it caught."""
        self._adopt(tree, result)
        if result.status == "interrupted":
            raise KeyboardInterrupt

    def _fitted_tree(self) -> Tree:
        check_is_fitted(self, "tree_")
        return self.tree_

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The node number of the leaf that each row reaches."""
        return self._fitted_tree().apply(X, type(self).__name__)

    def predict(self, X: Any) -> NDArray[Any]:
        """What each row's leaf predicts.

        `X` must have the training table's columns. A category that was not seen in training
        answers no to every `in` condition.
        """
        return self._fitted_tree().predictions.take(self.apply(X), axis=0)

    def decision_path(self, X: Any) -> csr_matrix:
        """A sparse matrix of shape (rows, nodes), with a one for each node that a row passes."""
        return self._fitted_tree().paths(self.apply(X))

    def get_depth(self) -> int:
        """The most questions that a row is asked. A lone leaf has depth 0."""
        return self._fitted_tree().max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self._fitted_tree().n_leaves

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's part of what the splits gain, as scikit-learn defines it.

        A classifier's gain is the decrease in Gini impurity, and any other's that in its objective.
        An optimal tree may use a split that only prepares later ones, and this measure gives such
        a split no credit. `sklearn.inspection.permutation_importance` does.
        """
        return self._fitted_tree().importances()

    def export_text(self, *, max_depth: int | None = None) -> str:
        """The tree as indented text, one node a line, down to `max_depth` if that is given."""
        return text.to_text(self._fitted_tree(), max_depth)

    def plot(self, ax: Axes | None = None, *, max_depth: int | None = None) -> Axes:
        """Draw the tree, with each node's row count and a bar for its classes or its value.

        A line below it says what is proven.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The text is scaled to fit it. By default a new figure is sized to the tree.
        max_depth : int, optional
            Leave out the nodes below this depth.
        """
        from gpuodt.tree.plot import plot

        return plot(self._fitted_tree(), ax, max_depth, footnote=claim(self.result_))

    def to_dot(self, *, max_depth: int | None = None) -> str:
        """The tree as Graphviz source, down to `max_depth` if that is given."""
        return text.to_dot(self._fitted_tree(), max_depth)

    def _tree_html(self) -> str:
        result = self.result_
        return text.to_html(
            self.tree_, f"{self!r}: objective {result.objective:g}, {claim(result)}"
        )

    @property
    def _repr_html_(self) -> Any:
        # scikit-learn's is a property too, which is absent under `display="text"`.
        diagram = super()._repr_html_
        return self._tree_html if hasattr(self, "tree_") else diagram

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if hasattr(self, "_repr_html_"):
            bundle["text/html"] = self._repr_html_()
        return bundle


class TreeClassifier(ClassifierMixin, TreeEstimator):
    _outcome = Classes

    def _adopt(self, tree: Tree, result: Result) -> None:
        super()._adopt(tree, result)
        self.classes_ = tree.classes

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The class shares of the training weight in each row's leaf, in the order of `classes_`.

        Under costs, or an objective other than errors, `predict` need not give the greatest.
        """
        return self._fitted_tree().shares.take(self.apply(X), axis=0)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly, for labels of any type that fit takes."""
        outcome = self._fitted_tree().by_class
        return accuracy(outcome, outcome.chosen.take(self.apply(X)), y, sample_weight, "tree")
