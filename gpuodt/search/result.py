"""What a search hands back."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Saved results hold their scope as these words only, so they must stay recognisable.
_TESTS = re.compile(r", over [\d,]+ (?:distinct )?tests? \(([^)]*)\)")
_CHOSEN_CUTS = re.compile(r"cuts chosen|cuts a column")


class Nodes(NamedTuple):
    """A tree as arrays. Node 0 is the root, and parents come before their children."""

    test: NDArray[np.intp]  # the caller's number for the node's test (`Bitsets.source`); leaf: -1
    children: NDArray[np.intp]  # [nodes, answer]: the child for "no", then for "yes"; leaf: -1
    counts: NDArray[np.int64]  # [nodes, classes]: training rows; one class under an `Objective`
    labels: NDArray[np.intp] | None = None  # each leaf's class, if that was part of the search

    @property
    def rows(self) -> NDArray[np.int64]:
        return self.counts.sum(axis=1)

    @property
    def errors(self) -> int:
        leaves = self.counts[self.test < 0]
        return int(leaves.sum() - leaves.max(axis=1).sum())

    @property
    def n_splits(self) -> int:
        return len(self.test) // 2


class Step(NamedTuple):
    """A moment at which the best tree or the bound moved."""

    seconds: float
    objective: float
    lower_bound: float


@dataclass(frozen=True, repr=False)
class Result:
    """How good the returned tree is, and what is proven about it.

    Attributes
    ----------
    objective : float
        The loss on the training rows plus split penalties, recounted from the returned tree. It is
        always minimised.
    lower_bound : float
        No tree within `scope` has a smaller objective.
    status : str
        "optimal", "time_limit", "interrupted", "heuristic" for a method that ended without a
        proof, "imprecise" if the search ended but its arithmetic could not prove the objective to
        within a millionth, or "error" after a device failure.
    scope : str
        Which trees the proof covers.
    backend, kernels : str
        The back end that ran, and the instructions or device that it used.
    seconds : float
        The time that the whole fit took.
    history : tuple of (seconds, objective, lower_bound)
    subtrees : int
        Depth-2 subtrees that the kernels solved.
    cache_hits, cache_evictions : int
    peak_bytes : int
        The most that the cache and the frontier held together.
    tolerance : float
        How far rounding may put `lower_bound` above the best tree of no more leaves than this one.
        It is 0 where errors are counted.
    details : dict
        What only some methods report, as plain values. Each is also an attribute.
    """

    objective: float
    lower_bound: float
    status: str
    scope: str
    backend: str
    kernels: str
    seconds: float
    history: tuple[Step, ...]
    subtrees: int = 0
    cache_hits: int = 0
    cache_evictions: int = 0
    peak_bytes: int = 0
    details: dict[str, Any] = field(default_factory=dict, hash=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return ({"tolerance": 0.0} | vars(self)["details"])[name]
        except KeyError:
            raise AttributeError(f"This result has no {name!r}.") from None

    def __repr__(self) -> str:
        shown = {each.name: repr(getattr(self, each.name)) for each in fields(self)}
        if self.optimal and (tests := chosen_tests(self)):
            shown["status"] += f" (over {tests} only)"
        return f"Result({', '.join(f'{name}={text}' for name, text in shown.items())})"

    @property
    def gap(self) -> float:
        """How much better than the returned tree another tree could still be."""
        return self.objective - self.lower_bound

    @property
    def optimal(self) -> bool:
        """Whether the proof is complete."""
        return self.status == "optimal"

    def to_dict(self) -> dict[str, Any]:
        """Every attribute, as plain values that JSON can hold."""
        history = [list(step) for step in self.history]
        values = asdict(self)
        details = values.pop("details")
        return values | {"history": history, "gap": self.gap, "optimal": self.optimal} | details

    def plot_history(self, ax: Axes | None = None) -> Axes:
        """Draw the best objective and the lower bound against time."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        seconds, objective, lower_bound = zip(*self.history, strict=True)
        ax.step(seconds, objective, where="post", marker=".", label="best tree")
        ax.step(seconds, lower_bound, where="post", label="lower bound")
        ax.fill_between(seconds, lower_bound, objective, step="post", color="0.92", label="gap")
        if seconds[-1] > 30 * seconds[0] > 0:
            ax.set_xscale("log")
        ax.set(xlabel="seconds", ylabel="objective", title=f"Search status: {self.status}")
        ax.legend()
        return ax


def chosen_tests(result: Result) -> str:
    """Words for the tests that the proof is limited to. Empty if no other test could do better."""
    if "its node's list of candidates" in result.scope:
        return "chosen cuts"
    tests = match[1] if (match := _TESTS.search(result.scope)) else ""
    kinds = {"cuts": _CHOSEN_CUTS.search(tests), "subsets of categories": "chosen subsets" in tests}
    chosen = " and ".join(kind for kind, is_chosen in kinds.items() if is_chosen)
    return chosen and f"chosen {chosen}"


def claim(result: Result) -> str:
    """What is proven, in few enough words for a caption."""
    if result.optimal:
        tests = chosen_tests(result)
        return f"proven optimal over {tests} only" if tests else "proven optimal"
    return f"not proven optimal: {result.status}, gap {result.gap:g}"


class Solution(NamedTuple):
    nodes: Nodes
    result: Result  # with an empty `scope`: the caller knows what the tests stand for
