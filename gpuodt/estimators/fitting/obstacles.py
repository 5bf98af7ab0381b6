"""What keeps a search from `Ranks`, and so from every threshold of a table that has many."""

from __future__ import annotations

from collections.abc import Sized
from numbers import Real
from typing import Any, Literal

# A fit, a size frontier, a listing such as `best_trees`, or the searches behind a forest.
Use = Literal["fit", "sizes", "query", "forest"]

_RANKED_OBJECTIVES = ("error", "balanced_accuracy", "squared_error")


def obstacle(model: Any, use: Use) -> str | None:
    """The option that needs a bitset for each test, as the start of a sentence; empty if none does.

    Under an obstacle "auto" keeps chosen cuts, and `max_thresholds=None` has a limit. The methods
    that are no optimal tree never ask for ranks, and get None.
    """
    if not (hasattr(model, "constraints") and hasattr(model, "fit")):
        return None
    objective = getattr(model, "objective", "error")
    is_named = isinstance(objective, str)
    obstacles = {
        "A forest": use == "forest",
        "Constraints": has_constraints(model),
        "The 'expert' parameter": getattr(model, "expert", None),
        f"An objective of type {type(objective).__name__}": not is_named,
        f"objective={objective!r}": is_named and objective not in _RANKED_OBJECTIVES,
        "min_weight_fraction_leaf": _is_set(getattr(model, "min_weight_fraction_leaf", 0)),
        "This query": use == "query",
        # Checkpoints that are already stored were made over the chosen cuts, and need those again.
        "A checkpoint": use == "fit" and model.checkpoint is not None,
        "A client": model.client is not None,
    }
    return next((words for words, applies in obstacles.items() if applies), "")


def has_constraints(model: Any) -> bool:
    listed = model.constraints
    return listed is not None and not (isinstance(listed, Sized) and not len(listed))


def _is_set(fraction: Any) -> bool:
    """The value has not been checked yet, so it may be anything."""
    return not (isinstance(fraction, Real) and fraction == 0)
