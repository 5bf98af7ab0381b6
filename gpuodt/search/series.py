"""Several searches behind one answer: their common result, their files, and a frontier of sizes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gpuodt.search.budget import Budget
from gpuodt.search.result import Result, Solution, Step

T = TypeVar("T")


def total(searches: Sequence[Result], **changes: Any) -> Result:
    """The first search's result, with the work of them all."""
    return replace(
        searches[0],
        subtrees=sum(each.subtrees for each in searches),
        cache_hits=sum(each.cache_hits for each in searches),
        cache_evictions=sum(each.cache_evictions for each in searches),
        peak_bytes=max(each.peak_bytes for each in searches),
        **changes,
    )


def concluded(result: Result, budget: Budget, value: float, bound: float, status: str) -> Result:
    """The result of a method that kept its own history in `budget`."""
    seconds = budget.seconds()
    history = (*budget.history, Step(seconds, value, bound))
    return replace(
        result, objective=value, lower_bound=bound, status=status, seconds=seconds, history=history
    )


def beside(checkpoint: Path, subject: bytes) -> Path:
    """A further search has a checkpoint of its own, named after what it solves."""
    path = Path(checkpoint)
    return path.with_stem(f"{path.stem}-{hashlib.sha256(subject).hexdigest()[:12]}")


def frontier(
    last: Solution,
    solve: Callable[[int, Solution | None], tuple[Solution | T, bool]],
    is_late: Callable[[], bool] = bool,
) -> list[Solution | T]:
    """The trees with at most 1, 2, ... leaves, up to the size from which none is better.

    `last` is the best tree of any size, which tells where to stop. `solve` takes a number of leaves
    and the best smaller tree, and also says whether its answer is as good as `last`. An interrupted
    solution ends the list.
    """
    if last.result.status == "interrupted":
        return [last]
    sizes: list[Solution | T] = []
    smaller = None
    for leaves in range(1, last.nodes.n_splits + 1):
        if smaller and is_late():
            sizes.append(standing_in(smaller, last))
            continue
        found, matches = solve(leaves, smaller)
        sizes.append(found)
        if not isinstance(found, Solution):
            continue
        if found.result.status == "interrupted" or (matches and last.result.optimal):
            return sizes
        if matches:
            # Only a proof for the largest size shows that more leaves cannot help.
            return [*sizes, standing_in(found, last)]
        smaller = found
    return [*sizes, last]


def standing_in(smaller: Solution, last: Solution) -> Solution:
    """A tree in place of a larger one that was not proven. `last` bounds every size."""
    status = "time_limit" if last.result.optimal else last.result.status
    bound = min(last.result.lower_bound, smaller.result.objective)
    return smaller._replace(result=replace(smaller.result, status=status, lower_bound=bound))
