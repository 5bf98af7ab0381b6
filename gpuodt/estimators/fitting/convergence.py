"""The warning that a search which promises a proof ended without one."""

from __future__ import annotations

import warnings

from sklearn.exceptions import ConvergenceWarning

from gpuodt.search.result import Result

SMALLER_SEARCH = "lower max_depth or max_thresholds"


def warn_if_unproven(
    result: Result,
    time_limit: float | None,
    *,
    subject: str = "The tree",
    smaller: str = SMALLER_SEARCH,
    limit: str = "memory_limit",
    stacklevel: int = 3,
) -> None:
    """`smaller` tells how to ask for less, and `limit` is the parameter behind "heuristic"."""
    if result.status in ("optimal", "interrupted"):  # Ctrl-C speaks for itself
        return
    cause, advice = explain(result.status, time_limit, smaller, limit)
    warn(
        f"{subject} is not proven optimal: {cause}. Its objective is {result.objective:,.10g} and "
        f"the lower bound {result.lower_bound:,.10g}, a gap of {result.gap:,.10g}. {advice}",
        stacklevel + 1,
    )


def explain(
    status: str, time_limit: float | None, smaller: str, limit: str = "memory_limit"
) -> tuple[str, str]:
    """Why a search ended with this status, and a sentence on what to change."""
    if status == "imprecise":
        return (
            "the values span too wide a range for the arithmetic",
            "Clip or drop the most extreme targets, weights or costs.",
        )
    if status == "error":
        return "the device or cluster failed", 'Fit again, or pass backend="cpu".'
    if status == "time_limit":
        seconds = "" if time_limit is None else f"={time_limit:g}"
        return f"time_limit{seconds} was reached", f"Raise time_limit, or {smaller}."
    return f"{limit} was reached", f"Raise {limit}, or {smaller}."


def warn(message: str, stacklevel: int) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
