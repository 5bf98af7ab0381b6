"""The one table of what combines.

A feature *needs* some properties of the problem and takes others away. Two features combine unless
one lacks what the other needs. The search asks the same of its bounds, and `docs/combinations.md`
is generated from here. A new feature is one more member of `Feature`.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from gpuodt.objectives.by_rows import ByRows
from gpuodt.objectives.leaves import IN_PYTHON, LEAST_SUM, POISSON, SQUARED
from gpuodt.objectives.protocol import Loss
from gpuodt.objectives.sums import Sums
from gpuodt.search.options import SearchOptions


class Need(Enum):
    RECURRENCE = "a search that keeps one best subtree for each set of rows"
    SNAPSHOT = "work that a snapshot of the search describes"
    SUMS = "a leaf cost that the kernels compute from sums over rows"
    MONOTONE = "a best cost that never falls as rows are added, so that a cut bounds its neighbours"
    NO_TEST_LIST = "a search that holds no list of tests"
    FINGERPRINT = "a problem that a resumed search can recognise"
    WORST_COSTS = "a limit on what one row can add to any tree's cost"
    COUNTS = "errors that popcounts give"
    SIGNED_SUM = "a leaf that one signed sum decides"
    CLASSES = "leaves that predict the cheapest class"
    ADDITIVE = "an objective that adds up over the leaves"
    UNPRICED = "two kinds of mistake whose prices are open"
    CLASS_TOTALS = "an objective that depends on the weight of each class"
    ONE_MACHINE = "a search on this machine's GPUs"


class Row(NamedTuple):
    words: str
    needs: tuple[Need, ...] = ()
    lacks: dict[Need, str] = {}  # noqa: RUF012  with the reason
    advice: str = ""  # how to do without it


def _lacks(reason: str, *needs: Need) -> dict[Need, str]:
    return dict.fromkeys(needs, reason)


def _listed(words: str, reason: str, *needs: Need) -> Row:
    """What the recurrence cannot answer, so that trees are listed under its bounds."""
    return Row(words, needs, _lacks(f"{reason}, so trees have to be listed", Need.RECURRENCE))


_NUMBERS = _lacks("its leaves predict numbers", Need.CLASSES, Need.COUNTS) | _lacks(
    "a row's cost grows with its distance from the leaf's value", Need.WORST_COSTS, Need.SIGNED_SUM
)
_IN_PYTHON = _lacks(
    "its leaves are costed by a Python function, which the search cannot look into",
    *(Need.SUMS, Need.COUNTS, Need.FINGERPRINT, Need.WORST_COSTS, Need.SIGNED_SUM),
)
_OF_SHARES = _lacks("it scores the shares of the classes", Need.COUNTS) | _lacks(
    "a row's cost depends on the other rows of its leaf", Need.WORST_COSTS, Need.SIGNED_SUM
)
_OF_TOTALS = _lacks("it is a function of the whole tree's mistakes", Need.ADDITIVE)
_A_FUNCTION = _lacks("a file cannot hold its Python function", Need.FINGERPRINT)
_BY_PATH = "what a subtree may test depends on the path above it"
_NO_SPLIT = "it forbids splits that the kernels' best subtrees may hold"


class Feature(Enum):
    ERRORS = Row("the objective 'error'")
    BALANCED = Row(
        "the objective 'balanced_accuracy'",
        lacks=_lacks("it gives every class the same weight", Need.CLASS_TOTALS),
    )
    BRIER = Row("the objective 'brier'", lacks=_OF_SHARES)
    LOG_LOSS = Row("the objective 'log_loss'", lacks=_OF_SHARES)
    # The optima of these two lie on the convex hull of the mistakes, where weighted searches go.
    F1 = Row("the objective 'f1'", lacks=_OF_TOTALS)
    MCC = Row("the objective 'mcc'", lacks=_OF_TOTALS)
    METRIC = Row(
        "a Metric of your own",
        lacks=_OF_TOTALS
        | _A_FUNCTION
        | _listed("", "its optimum may be the best for no weighting of the mistakes").lacks,
    )
    SQUARED_ERROR = Row("squared error", lacks=_NUMBERS)
    ABSOLUTE_ERROR = Row(
        "absolute error", lacks=_NUMBERS | _lacks("no sums give a median", Need.SUMS)
    )
    SURVIVAL = Row("a survival tree", lacks=_NUMBERS)
    REWARDS = Row(
        "a policy tree", lacks=_lacks("its rows have no true class", Need.CLASSES, Need.COUNTS)
    )
    OWN = Row(
        "an objective of your own",
        lacks=_IN_PYTHON | _lacks("it alone says what a leaf costs and predicts", Need.CLASSES),
    )

    MANY_CHOICES = Row(
        "a choice among three or more predictions",
        lacks=_lacks("each further prediction has its own sum", Need.SIGNED_SUM),
    )
    CLASS_WEIGHT = Row("class_weight", (Need.CLASS_TOTALS,), advice="Pass only one of them.")
    COST_MATRIX = Row(
        "cost_matrix",
        (Need.CLASSES, Need.ADDITIVE),
        _lacks("it fixes those prices", Need.UNPRICED)
        | _lacks("a row's mistakes may differ in price", Need.COUNTS),
        "Pass only one of them.",
    )
    MIN_WEIGHT = Row(
        "min_weight_fraction_leaf",
        (Need.CLASSES, Need.ADDITIVE, Need.RECURRENCE),
        _IN_PYTHON | _lacks("one more row can make a light leaf legal", Need.MONOTONE),
        "Use min_samples_leaf, which counts rows.",
    )

    # `KAnonymity` is a minimum leaf size and `ForbiddenColumns` a choice of tests, so they are not
    # features: they combine with everything.
    FAIRNESS = _listed("a fairness constraint", "a disparity couples all the leaves", Need.CLASSES)
    COLUMN_COSTS = _listed("ColumnCosts", "a test's price depends on the path above it")
    L_DIVERSITY = _listed("LDiversity", _NO_SPLIT)
    SIGNIFICANCE = _listed("Significance", _NO_SPLIT, Need.CLASSES)
    FIXED_ROOT = _listed("FixedRoot", _BY_PATH)
    APART = _listed("Apart", _BY_PATH)
    ONLY_BELOW = _listed("OnlyBelow", _BY_PATH)
    PREDICATE = Row(
        "Predicate", lacks=_listed("", "it may judge a leaf by its path").lacks | _A_FUNCTION
    )

    MONOTONIC_CST = Row(
        "monotonic_cst",
        (Need.SUMS, Need.RECURRENCE),
        _lacks("it orders the leaves by the tests above them", Need.NO_TEST_LIST)
        | _lacks("it searches the two sides of a split together", Need.SNAPSHOT),
        "Pass only one of them.",
    )

    SIZE_FRONTIER = Row("size_frontier")
    BEST_TREES = _listed("best_trees", "the next best trees hold subtrees that are not the best")
    PARETO_FRONT = _listed(
        "pareto_front",
        "most points are the best for no weighting of the mistakes",
        *(Need.CLASSES, Need.UNPRICED),
    )
    FAIRNESS_FRONT = _listed(
        "fairness_front", "a disparity couples all the leaves", Need.CLASSES, Need.ADDITIVE
    )
    FOREST = Row(
        "a forest", lacks=_lacks("its state is a program over the trees so far", Need.SNAPSHOT)
    )
    EXPERT = Row(
        "an expert switch other than 'cache'",
        lacks=_lacks("it orders, prunes or sweeps such a list", Need.NO_TEST_LIST),
    )

    EVERY_THRESHOLD = Row(
        "every threshold at any number of cuts",
        (Need.MONOTONE, Need.SUMS, Need.RECURRENCE, Need.NO_TEST_LIST),
    )
    CHECKPOINT = Row(
        "a checkpoint",
        (Need.SNAPSHOT, Need.FINGERPRINT),
        advice="Pass checkpoint=None.",
    )
    CLIENT = Row(
        "a client",
        (Need.SNAPSHOT,),
        _lacks("each Dask worker uses its own GPU", Need.ONE_MACHINE),
        "Pass client=None.",
    )
    CUDA = Row("the CUDA back end", (Need.SUMS,), advice='Pass backend="auto" or "cpu".')
    DEVICES = Row(
        "devices",
        (Need.ONE_MACHINE,),
        advice="Start the workers with dask-cuda, and pass devices=None.",
    )

    SIMILARITY = Row("the similarity bound", (Need.WORST_COSTS,))
    RELAXATION = Row("the bound from leaves of any size", (Need.SIGNED_SUM,))
    SUBTREE_SEARCH = Row("the compiled subtree search", (Need.COUNTS,))
    LATTICE = Row("the lattice", (Need.SUMS,))


_OF_KERNEL = {
    LEAST_SUM: Feature.ERRORS,
    SQUARED: Feature.SQUARED_ERROR,
    POISSON: Feature.SURVIVAL,
    IN_PYTHON: Feature.OWN,
}


def obstacle(wanted: Feature, others: Collection[Feature]) -> str:
    """Why `wanted` cannot have what it needs beside these features; empty if it can."""
    for need in wanted.value.needs:
        for other in others:
            if reason := other.value.lacks.get(need):
                name = wanted.value.words
                return (
                    f"{_capital(other.value.words)} cannot be used with {name}, which needs "
                    f"{need.value}: {reason}."
                )
    return ""


def check(features: Collection[Feature]) -> None:
    """Refuse features that do not combine."""
    for wanted in features:
        if reason := obstacle(wanted, features):
            raise ValueError(f"{reason} {wanted.value.advice}".rstrip())


def of_options(options: SearchOptions) -> list[Feature]:
    used = {
        Feature.CHECKPOINT: options.checkpoint is not None,
        Feature.CLIENT: options.client is not None,
        Feature.CUDA: options.backend == "cuda",
        Feature.DEVICES: options.devices is not None,
    }
    return [feature for feature, is_used in used.items() if is_used]


def of_loss(loss: Loss) -> list[Feature]:
    """An objective as the search sees it, in which any costs of predictions are errors."""
    if isinstance(loss, ByRows):
        return [Feature.ABSOLUTE_ERROR if loss.deviations else Feature.OWN]
    kind, choices = LEAST_SUM, loss.channels
    if isinstance(loss, Sums):
        kind, choices = loss.leaf.kind, loss.channels - loss.first_input + 1
    has_many = kind == LEAST_SUM and choices != 2
    return [_OF_KERNEL[kind], Feature.MANY_CHOICES] if has_many else [_OF_KERNEL[kind]]


def _capital(words: str) -> str:
    """Names from the code keep their case."""
    return words[0].upper() + words[1:] if " " in words else words
