"""Which fits the shallow kernels can take, and their parameters in the kernels' terms."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gpuodt.backends.shallow.protocol import MAX_DEPTH
from gpuodt.data.selection import CandidateOptions
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.parameters import Settings, read_settings
from gpuodt.objectives.prices import Prices
from gpuodt.search.options import Problem

# Fits of one batch may differ in these. Those of `_SHARED` have one value for all, and any other
# parameter has to be at its default.
_VARIED = {"max_depth", "min_samples_leaf", "max_leaf_nodes", "split_penalty", "max_thresholds"}
_VARIED |= {"strategy", "time_limit", "memory_limit", "verbose"}
_SHARED = {"backend", "devices", "n_jobs"}
_LEAST_MEMORY = 1 << 26  # a fit under a lower limit gets the search, which keeps an account
_KEPT = 1024


class Shape(NamedTuple):
    """A fit's parameters for a sample of some size."""

    variant: Variant
    problem: Problem
    prices: Prices
    limits: tuple[int, int, int, int]  # as in `Fits`


class Variant:
    """One set of parameters for a tree of counted errors and at most three levels."""

    def __init__(self, parameters: dict[str, Any], settings: Settings, depth: int) -> None:
        self.parameters, self.depth, self._settings = parameters, depth, settings
        self.options = settings.options
        self.time_limit = settings.options.time_limit or float("inf")
        self._shapes: dict[tuple[int, int], Shape] = {}

    def shape(self, n_rows: int, weight: int) -> Shape:
        if (n_rows, weight) not in self._shapes:
            problem = self._settings.priced(lambda: weight).for_rows(n_rows)
            prices = Prices.of(problem.split_penalty, weight)
            leaves = min(problem.max_leaves or 2**self.depth, 2**self.depth)
            limits = self.depth, leaves, prices.error, prices.split
            self._shapes[n_rows, weight] = Shape(self, problem, prices, limits)
        return self._shapes[n_rows, weight]

    def wanted(self, n_rows: int) -> CandidateOptions:
        """The time limit begins now."""
        options = replace(self.options, started=self.options.clock())
        return self._settings._replace(options=options).wanted(n_rows)

    @property
    def tests_key(self) -> tuple[Any, ...]:
        """Fits of one sample and minimum leaf size get the same tests if they agree in this."""
        problem, cuts = self._settings.problem, self._settings.max_thresholds
        limits = cuts, self.options.memory_limit
        return (limits, self.depth, None if problem.max_depth == self.depth else self)


class Variants:
    """Reads each distinct dict of changes once."""

    def __init__(self, estimator: Any) -> None:
        self._known: dict[Any, Variant | None] = {}
        self._parameters: dict[str, Any] | None = None
        self._frontiers = getattr(estimator, "_frontiers", 0)
        if type(estimator) is OptimalTreeClassifier:
            self._parameters = estimator.get_params(deep=False)

    def of(self, changes: Any) -> Variant | None:
        """None if the fit needs the whole search, which also tells of any wrong parameter."""
        if self._parameters is None or not (changes is None or isinstance(changes, Mapping)):
            return None
        key = changes and tuple((name, type(value), value) for name, value in changes.items())
        try:
            return self._known[key or None]
        except TypeError:  # a value that has no hash is no plain one
            return None
        except KeyError:
            if len(self._known) > _KEPT:
                self._known.clear()
            return self._known.setdefault(key or None, self._read(self._parameters, changes or {}))

    def give_up(self) -> None:
        """No kernels run here."""
        self._parameters = None

    def _read(self, parameters: dict[str, Any], changes: Mapping[str, Any]) -> Variant | None:
        parameters = {**parameters, **changes}
        fixed = parameters.keys() - _VARIED - (_SHARED - changes.keys())
        if not all(name not in _SHARED and _is_default(name, parameters[name]) for name in fixed):
            return None
        with suppress(ValueError, TypeError):
            settings = read_settings(OptimalTreeClassifier(**parameters))
            problem, memory = settings.problem, settings.options.memory_limit
            limits = problem.max_depth, problem.max_leaves and problem.max_leaves - 1
            depth = min((each for each in limits if each is not None), default=MAX_DEPTH + 1)
            if depth <= MAX_DEPTH and (memory or _LEAST_MEMORY) >= _LEAST_MEMORY:
                return Variant(parameters, settings._replace(frontiers=self._frontiers), depth)
        return None


def _is_default(name: str, value: Any) -> bool:
    default = getattr(OptimalTreeClassifier, str(name), NotImplemented)
    return value is default or (isinstance(value, str | int | float) and value == default)
