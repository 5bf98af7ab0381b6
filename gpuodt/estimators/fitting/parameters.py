"""Check an estimator's parameters, and turn them into what the lower layers take."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuodt.data.restriction import Restriction
from gpuodt.data.selection import CandidateOptions
from gpuodt.estimators.fitting.expert import tuned
from gpuodt.estimators.fitting.features import features_of
from gpuodt.estimators.recording import Unsaved
from gpuodt.search import capabilities
from gpuodt.search.budget import Budget
from gpuodt.search.capabilities import Feature
from gpuodt.search.checkpoint import saved_kind
from gpuodt.search.options import Problem, SearchOptions

# The share of the time limit after which no further tests are sought.
_PREPARATION_SHARE = 0.75
# The work of a metric's searches, as "auto" counts it. A penalty or a frontier repeats them.
_SEARCHES, _SIZES = {Feature.F1: 8, Feature.MCC: 16}, 4
# The same for the Brier score and the log loss over ranked rows, which walk in doubles.
_WALKS = {Feature.BRIER: 12, Feature.LOG_LOSS: 48}
_BYTES = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_PERCENT = re.compile(
    r"\s*((?:\d{1,9}\.?\d{0,99}|\.\d{1,99})(?:e[-+]?\d\d?)?)\s*%\s*", re.IGNORECASE
)


class Settings(NamedTuple):
    problem: Problem  # with a minimum leaf size of 1 while `leaf_share` is yet to be applied
    options: SearchOptions
    max_thresholds: int | str | None
    leaf_share: float | None
    features: tuple[Feature, ...] = ()  # none for a method that is no optimal tree
    penalty_share: Fraction | None = None  # the problem has no penalty until `priced` applies this
    restriction: Restriction | None = None  # set for every query
    min_leaf: int = 1  # that the constraints ask for
    frontiers: int = 0  # of the cross-validation that this search is part of

    def for_rows(self, n_rows: int) -> Problem:
        min_leaf = self.problem.min_leaf
        if self.leaf_share is not None:
            # As written, since 0.07 * 100 is above 7 in floating point.
            min_leaf = math.ceil(Fraction(str(self.leaf_share)) * n_rows)
        elif min_leaf <= n_rows:
            return self.problem
        return replace(self.problem, min_leaf=min(min_leaf, n_rows))

    def priced(self, base: Callable[[], float]) -> Settings:
        """With a penalty in percent turned into the objective's units. `base` gives 100%."""
        if not self.penalty_share:
            return self
        if not 0 <= (whole := base()) < math.inf:
            raise ValueError(
                f"split_penalty is a percentage of the cost of one leaf with all rows, but the "
                f"objective gives {whole} for that. Pass a number, in the objective's units."
            )
        # As written, so that 7% of 100 rows is 7 errors exactly.
        penalty = float(self.penalty_share * Fraction(whole))
        return self._replace(problem=replace(self.problem, split_penalty=penalty))

    def share_of(self, base: Callable[[], float]) -> float:
        """The penalty as a share of `base`, where that bears on the choice of tests."""
        if self.penalty_share or not self.problem.split_penalty or self.restriction:
            return float(self.penalty_share or 0)
        return self.problem.split_penalty / whole if (whole := base()) > 0 else 0.0

    @property
    def needs_bitsets(self) -> str | None:
        """As in `CandidateOptions`."""
        if not self.features:
            return None
        return capabilities.obstacle(Feature.EVERY_THRESHOLD, self.features)

    def wanted(self, n_rows: int) -> CandidateOptions:
        problem, options, budget = self.for_rows(n_rows), self.options, Budget(self.options)
        # A checkpoint resumes over the tests that it was made with, whatever would be chosen now.
        saved = options.checkpoint and saved_kind(options.checkpoint)
        stored = "The checkpoint was made with a bitset for each test." * (saved == "binary")
        searches = max((_SEARCHES.get(feature, 1) for feature in self.features), default=1)
        is_priced = problem.split_penalty or self.penalty_share
        if self.frontiers:
            searches *= self.frontiers * _SIZES
        elif searches > 1 and (is_priced or Feature.SIZE_FRONTIER in self.features):
            searches *= _SIZES
        searches *= max((_WALKS.get(feature, 1) for feature in self.features), default=1)
        return CandidateOptions(
            self.max_thresholds,
            problem.max_depth,
            max(problem.min_leaf, min(self.min_leaf, n_rows)),
            problem.max_leaves,
            lambda: budget.seconds() > _PREPARATION_SHARE * budget.time_limit,
            needs_bitsets=stored or self.needs_bitsets,
            needs_ranks=saved == "thresholds",
            searches=searches,
            scores_shares=any(feature in _WALKS for feature in self.features),
            restriction=self.restriction,
            memory_limit=options.memory_limit,
            resumable=options.checkpoint is not None,
            penalty_share=self.share_of(lambda: n_rows),
        )


@dataclass(frozen=True)
class Reader:
    """Gives a model's parameters by name. One that is wrong is refused, with what it must be."""

    model: Any

    def valid(self, name: str, expected: str, is_valid: Callable[[Any], object]) -> Any:
        if not is_valid(value := getattr(self.model, name)):
            raise _wrong(name, value, expected)
        return value

    def is_auto(self, name: str) -> bool:
        return _is_auto(getattr(self.model, name))

    def flag(self, name: str) -> bool:
        return bool(self.valid(name, "True or False", lambda x: isinstance(x, bool | np.bool_)))

    def choice(self, name: str, options: Collection[str], others: str = "") -> str:
        expected = f"one of {', '.join(map(repr, options))}{others}"
        return self.valid(name, expected, lambda x: isinstance(x, str) and x in options)

    def integer(self, name: str, low: int, high: float = math.inf, expected: str = "") -> int:
        expected = expected or f"an integer from {low}" + f" to {high}" * (high < math.inf)
        return int(self.valid(name, expected, lambda x: _is_integer(x) and low <= x <= high))

    def limit(self, name: str, low: int, others: str = "") -> int | None:
        expected = f"{others}an integer from {low}, or None for no limit"
        is_none = getattr(self.model, name) is None
        return None if is_none else self.integer(name, low, expected=expected)

    def number(self, name: str, expected: str, low: float = 0, high: float = math.inf) -> float:
        return float(self.valid(name, expected, lambda x: _is_finite(x) and low <= x <= high))


def read_settings(model: Any, uses: Sequence[Feature] = ()) -> Settings:
    """Raises a ValueError that names the first parameter that is wrong, or two that conflict.

    `uses` say what the search is for, if that is not the fit. It then has no checkpoint.
    """
    refuse_unsaved(model)
    read, leaf = Reader(model), model.min_samples_leaf
    if not (is_share := isinstance(leaf, float | np.floating) and 0 < leaf < 1):
        read.integer(
            "min_samples_leaf", 1, expected="a number of rows from 1, or a fraction below 1"
        )
    penalty, penalty_share = parse_penalty(model.split_penalty)
    problem = Problem(
        read.limit("max_depth", 0),
        1 if is_share else int(leaf),
        penalty,
        read.limit("max_leaf_nodes", 1),
    )
    options = replace(
        timed_options(model),
        strategy=read.choice("strategy", ("auto", "dfs", "best_first", "lds")),
        memory_limit=parse_bytes(model.memory_limit),
        checkpoint=_path(model.checkpoint),
        backend=read.choice("backend", ("auto", "cuda", "cpu", "numpy")),
        n_jobs=_jobs(model.n_jobs),
        devices=_devices(model.devices),
        client=getattr(model, "client", None),
    )
    if uses:
        options = replace(options, checkpoint=None)
    options = tuned(options, getattr(model, "expert", None))
    cuts = "auto" if read.is_auto("max_thresholds") else read.limit("max_thresholds", 1, "'auto', ")
    if features := features_of(model):
        features += [*uses, *capabilities.of_options(options)]
        features += [Feature.MONOTONIC_CST] * (getattr(model, "monotonic_cst", None) is not None)
        capabilities.check(features)
    share, frontiers = leaf if is_share else None, getattr(model, "_frontiers", 0)
    return Settings(
        problem, options, cuts, share, tuple(features), penalty_share, frontiers=frontiers
    )


def timed_options(model: Any) -> SearchOptions:
    """The time limit, which starts now, and the progress line. Every method has these."""
    limit, verbose = model.time_limit, model.verbose
    if isinstance(limit, float | np.floating) and limit == math.inf:
        limit = None
    if limit is not None and not (_is_finite(limit) and limit > 0):
        raise _wrong("time_limit", limit, "a positive number of seconds, or None for no limit")
    if not (_is_auto(verbose) or isinstance(verbose, int | np.integer | np.bool_)):
        raise _wrong("verbose", verbose, "True, False or 'auto'")
    return SearchOptions(
        time_limit=limit and float(limit),
        verbose="auto" if _is_auto(verbose) else bool(verbose),
        started=model._clock(),
        clock=model._clock,
    )


def refuse_unsaved(model: Any) -> None:
    """A loaded model predicts without the parameters that were code, but cannot be fitted."""
    for name, value in getattr(model, "__dict__", {}).items():
        if type(value) is Unsaved:
            raise ValueError(
                f"The {name!r} parameter was {value.description}, which a model file only "
                f"describes. Pass it again with set_params({name}=...) before fitting."
            )


def parse_penalty(penalty: Any) -> tuple[float, Fraction | None]:
    """A cost, or else the share that text such as "0.5%" stands for."""
    if isinstance(penalty, str) and (match := _PERCENT.fullmatch(penalty)):
        return 0.0, Fraction(match[1]) / 100
    if not (_is_finite(penalty) and penalty >= 0):
        expected = "a finite number, 0 or more, or a percentage such as '0.5%'"
        raise _wrong("split_penalty", penalty, expected)
    return float(penalty), None


def parse_bytes(limit: Any) -> int | None:
    """Bytes from a number or from text: "2GB" is 2 * 1000**3 and "2GiB" is 2 * 1024**3."""
    if limit is None or _is_auto(limit):
        return None
    size = limit
    if isinstance(limit, str) and (match := _BYTES.fullmatch(limit)):
        number, prefix, binary = match.groups()
        size = Fraction(number) * (1024 if binary else 1000) ** " kmgt".index(
            (prefix or " ").lower()
        )
    if not ((_is_finite(size) or isinstance(size, Fraction)) and size >= 1):
        raise _wrong("memory_limit", limit, "'auto', a number of bytes, or text such as '2GB'")
    return int(size)


def _wrong(name: str, value: Any, expected: str) -> ValueError:
    return ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return _is_integer(value) or (isinstance(value, float | np.floating) and math.isfinite(value))


def _path(path: Any) -> Path | None:
    if path is not None and not (isinstance(path, str | os.PathLike) and path):
        raise _wrong("checkpoint", path, "the path of a file, or None")
    return None if path is None else Path(path)


def _jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and not (_is_integer(n_jobs) and n_jobs):
        raise _wrong("n_jobs", n_jobs, "a number of threads, or None or -1 for all")
    return None if n_jobs is None else int(n_jobs)


def _devices(devices: Any) -> tuple[int, ...] | None:
    if devices is None:
        return None
    numbers = list(devices) if isinstance(devices, Sequence | np.ndarray) else []
    valid = all(_is_integer(number) and number >= 0 for number in numbers)
    if not (numbers and valid and len(set(numbers)) == len(numbers)):
        raise _wrong("devices", devices, "a list of different CUDA device numbers, or None")
    return tuple(map(int, numbers))
