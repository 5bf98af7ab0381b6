"""What exported code gives for a row: its prediction, a probability or its leaf."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.tree.labels import plain_label
from gpuodt.tree.outcomes import Classes
from gpuodt.tree.structure import Tree

OUTPUTS = ("prediction", "probability", "leaf")


class Output(NamedTuple):
    values: NDArray[Any]  # [nodes], or [nodes, outputs]
    noun: str


def choose_output(tree: Tree, output: str, label: Any) -> Output:
    if output not in OUTPUTS:
        raise ValueError(f"output must be one of {', '.join(map(repr, OUTPUTS))}, not {output!r}.")
    if label is not None and output != "probability":
        raise ValueError(f"label goes with output='probability', not with {output!r}.")
    if output == "leaf":
        return Output(np.arange(tree.node_count), "leaf number")
    if output == "prediction":
        values = tree.predictions
        return Output(values, tree.outcome.noun if values.ndim == 1 else "list of predictions")
    if not isinstance(tree.outcome, Classes):
        raise ValueError(
            f"Only a classifier has probabilities, and this tree holds {tree.outcome.kind}."
        )
    at = -1 if label is None else position_of(label, tree.classes, "classes")
    noun = f"probability of class {plain_label(tree.classes[at])!r}"
    return Output(tree.outcome.probabilities[:, at], noun)


def position_of(label: Any, labels: Sequence[Any] | NDArray[Any], plural: str) -> int:
    known = list(map(plain_label, labels))
    if (label := plain_label(label)) not in known:
        shown = ", ".join([*map(repr, known[:12]), *["..."] * (len(known) > 12)])
        raise ValueError(f"label is {label!r}, but the {plural} are {shown}.")
    return known.index(label)
