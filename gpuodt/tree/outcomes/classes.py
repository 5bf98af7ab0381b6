"""Nodes that predict a class."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuodt.tree.fields import field, is_number, require, vectors, whole_numbers
from gpuodt.tree.labels import classes_to_json, labels_field
from gpuodt.tree.outcomes.base import Outcome, Shading, rounded
from gpuodt.tree.wording import counted, percent, shown


@dataclass(frozen=True, eq=False)
class Classes(Outcome):
    kind = "classes"
    noun = "class"

    counts: NDArray[Any]  # [nodes, classes]: the weight of each class
    classes: NDArray[Any]
    chosen: NDArray[np.integer]  # [nodes]: a position in `labels`, not always the majority's
    labels: NDArray[Any]  # the classes, then any other answers of the user's own objective
    # [nodes, classes]: the probabilities of a tree that was fitted for them, shrunk or not.
    adjusted: NDArray[np.float64] | None = None
    # [nodes, classes]: the rows of each class, where they have weights.
    class_rows: NDArray[np.int64] | None = None
    focus: int | None = None  # the position of the class that a user asked to be shown

    @classmethod
    def of(
        cls,
        counts: ArrayLike,
        classes: ArrayLike,
        rows: ArrayLike | None = None,
        chosen: ArrayLike | None = None,
        labels: NDArray[Any] | None = None,
    ) -> Self:
        """By default the counts are rows, and a node predicts the first class with the most.

        `rows` is [nodes], or [nodes, classes] so that real rates show beside the weighted ones.
        """
        counts, classes = np.asarray(counts), np.asarray(classes)
        weights = counts.sum(axis=1)
        rows, class_rows = weights if rows is None else np.asarray(rows, np.int64), None
        if rows.ndim == 2:
            rows, class_rows = rows.sum(axis=1), rows if (rows != counts).any() else None
        return cls(
            rows,
            weights,
            counts,
            classes,
            counts.argmax(axis=1) if chosen is None else np.asarray(chosen, np.intp),
            classes if labels is None else labels,
            class_rows=class_rows,
        )

    @property
    def predictions(self) -> NDArray[Any]:
        return self.labels.take(self.chosen)

    @property
    def observed(self) -> NDArray[np.float64]:
        """[nodes, classes]: each class's part of the node's training weight."""
        return self.counts / self.weights[:, None]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return self.observed if self.adjusted is None else self.adjusted

    @cached_property
    def is_weighted(self) -> bool:
        return self.class_rows is not None or bool((self.weights != self.rows).any())

    @property
    def impurities(self) -> NDArray[np.float64]:
        return 1 - np.square(self.observed).sum(axis=1)

    def errors(self, node: int) -> Any:
        """The weight of the rows whose class the node does not predict."""
        return self._others(self.counts, node)

    def wrong_rows(self, node: int) -> int:
        """The number of those rows. Under weights it takes `class_rows`."""
        return int(self._others(self.counts if self.class_rows is None else self.class_rows, node))

    def _others(self, counts: NDArray[Any], node: int) -> Any:
        return counts[node, np.arange(len(self.classes)) != self.chosen[node]].sum()

    def watched(self, node: int) -> int:
        """The class whose rate a leaf shows: by default the last of two, or else its own."""
        if self.focus is not None:
            return self.focus
        if len(self.classes) == 2:
            return 1
        is_class = self.chosen[node] < len(self.classes)
        return int(self.chosen[node] if is_class else self.counts[node].argmax())

    def _rate(self, counts: NDArray[Any], node: int) -> str:
        at = self.watched(node)
        return f"{percent(counts[node, at] / counts[node].sum())} {shown(self.classes[at])}"

    def title(self, node: int) -> str:
        label = shown(self.labels[self.chosen[node]])
        if self.adjusted is None:
            return label
        at = self.watched(node)
        return f"{label}, P({shown(self.classes[at])}) = {percent(self.adjusted[node, at])}"

    def quality(self, node: int) -> str:
        if self.adjusted is not None:
            return f"observed {self._rate(self.counts, node)}"
        errors = self.errors(node)
        if self.is_weighted or errors % 1:
            return f"{rounded(errors)} wrong"
        return counted(int(errors), "error")

    def summary(self, node: int) -> str:
        if self.class_rows is None:
            return super().summary(node)
        real = [counted(self.rows[node], "row"), self._rate(self.class_rows, node)]
        weighted = [f"weight {rounded(self.weights[node])}", self._rate(self.counts, node)]
        if self.adjusted is None:
            real.append(counted(self.wrong_rows(node), "error"))
            weighted.append(self.quality(node))
        return f"{', '.join(real)}; {', '.join(weighted)}"

    def shading(self) -> Shading:
        basis = "" if self.class_rows is None else ", by weight"
        names = [shown(label) + basis for label in self.classes]
        return Shading(names, self.probabilities, self.chosen)

    def gains(self, splits: NDArray[np.intp], children: NDArray[np.intp]) -> NDArray[np.float64]:
        # The decrease in weighted Gini impurity, in a form that rounding cannot make negative.
        shares = self.observed
        moved = np.square(shares[children] - shares[splits, None]).sum(axis=2)
        return (moved * self.weights[children]).sum(axis=1)

    def details(self) -> tuple[list[str], NDArray[np.float64]]:
        return [f"probability of {label}" for label in self.classes], self.probabilities

    def totals(self) -> dict[str, NDArray[Any]]:
        rows = self.rows if self.class_rows is None else self.class_rows
        return {"counts": self.counts, "rows": rows}

    def to_json(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields: dict[str, Any] = {"classes": classes_to_json(self.classes)}
        if self.focus is not None:
            fields["focus"] = self.focus
        optional = {"probabilities": self.adjusted, "class_rows": self.class_rows}
        extra = {key: values for key, values in optional.items() if values is not None}
        if len(self.labels) > len(self.classes):
            fields["labels"] = classes_to_json(self.labels)
        elif not (extra or self.is_weighted or (self.chosen != self.counts.argmax(axis=1)).any()):
            return fields, {"counts": self.counts}
        by_node = {"rows": self.rows, "counts": self.counts, "predict": self.chosen}
        return {"outcome": self.kind} | fields, by_node | extra

    @classmethod
    def from_json(cls, fields: dict[str, Any], nodes: list[Any]) -> Self:
        classes = labels_field(fields, "classes")
        counts = [field(node, "counts", list) for node in nodes]
        for number, each in enumerate(counts):
            require(
                len(each) == len(classes)
                and all(is_number(count) and count >= 0 for count in each)
                and any(each),
                f"node {number} lacks a count for each class",
            )
        focus = field(fields, "focus", int) if "focus" in fields else None
        require(focus is None or 0 <= focus < len(classes), "'focus' is not a class's position")
        if "outcome" not in fields:
            return replace(cls.of(counts, classes), focus=focus)
        labels = labels_field(fields, "labels") if "labels" in fields else classes
        require(
            labels[: len(classes)].tolist() == classes.tolist(),
            "'labels' does not begin with the classes",
        )
        chosen = whole_numbers(nodes, "predict", 0, len(labels))
        rows = whole_numbers(nodes, "rows", 1)
        if "class_rows" in nodes[0]:
            by_class = vectors(nodes, "class_rows", len(classes))
            require(
                (by_class == np.floor(np.abs(by_class))).all() and (by_class.sum(1) == rows).all(),
                "a node's 'class_rows' are not counts that add up to its rows",
            )
            rows = by_class.astype(np.int64)
        outcome = replace(cls.of(counts, classes, rows, chosen, labels), focus=focus)
        if "probabilities" not in nodes[0]:
            return outcome
        adjusted = vectors(nodes, "probabilities", len(classes))
        require(
            (adjusted >= 0).all() and np.allclose(adjusted.sum(axis=1), 1, 0, 1e-9),
            "a node's 'probabilities' are not shares that add up to 1",
        )
        return replace(outcome, adjusted=adjusted)
