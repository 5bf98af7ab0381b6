"""Tries every depth and size on every fold: as batches of fits, or else by size frontiers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuodt.backends.shallow.protocol import MAX_DEPTH
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.fitting.parameters import read_settings
from gpuodt.estimators.fitting.training import NoTree
from gpuodt.estimators.many.requests import Lists, Requests, Rows
from gpuodt.estimators.many.results import ManyFits
from gpuodt.estimators.many.running import run
from gpuodt.estimators.many.variants import Variants
from gpuodt.estimators.tuning.folds import Folds
from gpuodt.estimators.tuning.grid import Grid
from gpuodt.estimators.tuning.scoring import HeldOut, read_scoring
from gpuodt.estimators.tuning.trials import Trial, Trials
from gpuodt.search.budget import Budget

_LAST_MOMENT = 1e-3  # seconds: what a search gets once the time is up
_MOST_PREDICTIONS = 1 << 23  # that are made at once, for all fits on all rows
# This price makes a leaf of a stump, which then needs no tests of its own.
_ONE_LEAF = {"split_penalty": 1e30}


class Tuner:
    """Whenever Ctrl-C comes, `trials` is fit to choose from."""

    def __init__(
        self, model: Callable[..., Any], folds: Folds, grid: Grid, scoring: Any, budget: Budget
    ) -> None:
        """`model` makes a plain estimator with some parameters changed."""
        self._plain, self._folds, self._grid, self._budget = model, folds, grid, budget
        self._scorer = read_scoring(model(), scoring, folds.labels)
        self._is_accuracy = scoring is None or (isinstance(scoring, str) and scoring == "accuracy")
        self.trials: Trials = {}
        self._is_ranked = False  # the folds' batches took every cut of many

    def try_depths(self, depths: list[int | None]) -> None:
        splits, searches = self._folds.splits, self._grid.searches
        shallow = [depth for depth in depths if depth is not None and depth <= MAX_DEPTH]
        if shallow and self._grid.strengths == [0]:
            self._try_in_batches(shallow, 1 + len(depths) - len(shallow))
        depths = [depth for depth in depths if depth not in self.trials]
        searches_left = len(depths) * len(splits) * len(searches) + 1
        for depth in depths:
            began, scored = self._budget.seconds(), []
            for train, test in splits:
                rows, held, fold = self._folds.take(train), HeldOut(self._folds, test), []
                for search in searches:
                    limit = self.share(searches_left)
                    model = self._model(max_depth=depth, time_limit=limit, **search)
                    self._folds.adapt(model, train)
                    fold.append(self._try_sizes(model, rows, held))
                    searches_left -= 1
                scored.append(fold)
                if self.trials.keys() <= {depth} or len(scored) == len(splits):
                    self.trials[depth] = scored
            # Even a search that is out of time takes some, and a deeper one takes no less.
            if self._budget.seconds() - began > self.share(1):
                break

    def fit_on_all(self, model: Any, y: Any, sample_weight: Any) -> None:
        """Over many cuts, the whole search of one size takes as long as all folds' batches."""
        X, fits = self._folds.X, ManyFits(1)
        if self._is_ranked:
            lists = Lists(sample_weights=[sample_weight])
            requests = Requests(model, X, len(self._folds.y), y, lists)
            run(requests, fits, self._budget.seconds, batches_only=True)
        if (cuts := fits._every_cut()) is None:
            model._search(X, y, sample_weight)
            return
        model._remember(model._train(X, y, sample_weight, read_settings(model)), cuts)
        model._adopt((found := fits[0]).tree_, found.result_)

    def share(self, searches_left: int) -> float:
        """The time limit of the next search."""
        return max(self._budget.left() / searches_left, _LAST_MOMENT)

    def _model(self, **changes: Any) -> Any:
        """One for a fold. It takes every threshold only if "auto" affords that for all folds."""
        model, searches = self._plain(**changes), self._grid.searches
        n_automatic = sum(search["max_thresholds"] == "auto" for search in searches)
        model._frontiers = len(self._folds.splits) * n_automatic
        return model

    def _try_sizes(self, model: Any, rows: tuple[Any, Any, Any], held: HeldOut) -> list[Trial]:
        """The trees with at most 1, 2, ... leaves, from one search."""
        strengths, trials = self._grid.strengths, []
        try:
            training, sizes = model._sizes(*rows)
        except InfeasibleError:
            sizes = [NoTree.INFEASIBLE]
        except NoTreeFoundError:
            sizes = [NoTree.NOT_FOUND]
        for size in sizes:
            if isinstance(size, NoTree):
                trials.append(Trial.without_tree(size, len(strengths)))
                continue
            (each, solution), scores = size, []
            tree = each.tree_
            for each.shrinkage in strengths:
                each.tree_ = each._shrunk(tree, each.shrinkage, training, solution)
                scores.append(self._scorer(each, held))
            trials.append(Trial(scores, each.result_.status, each.result_.gap))
        return trials

    def _try_in_batches(self, depths: list[int], other_depths: int) -> None:
        """Every size is a fit of its own. Nothing is kept if some fit needs the whole search."""
        folds, searches = self._folds, self._grid.searches
        limit = self.share(len(folds.splits) * len(searches) * other_depths + 1)
        model = self._model(time_limit=limit, client=None, max_depth=depths[0])
        if not Variants(model).of(None):
            return
        most = min(model.max_leaf_nodes or 2 ** depths[-1], 2 ** depths[-1])
        sizes = [(d, n) for d in depths for n in range(d + 1, min(2**d, most) + 1)]
        asked: list[dict[str, Any]] = [
            {"max_depth": depth, "max_leaf_nodes": leaves} for depth, leaves in sizes
        ]
        if depths[0]:
            sizes, asked = [(0, 1), *sizes], [_ONE_LEAF | {"max_leaf_nodes": 2}, *asked]
        asked = [search | size for search in searches for size in asked]
        lists = Lists(
            [train for train, _ in folds.splits for _ in asked],
            None,
            None if folds.weights is None else [folds.weights] * len(asked) * len(folds.splits),
            asked * len(folds.splits),
        )
        fits = ManyFits(len(lists.rows))
        try:
            requests = Requests(model, folds.X, len(folds.y), folds.y, lists)
            run(requests, fits, self._budget.seconds, batches_only=True)
        except KeyboardInterrupt:
            self._keep(fits, depths, sizes)
            raise
        if (fits.statuses == "optimal").all():
            self._keep(fits, depths, sizes)
            self._is_ranked = fits._every_cut() is not None

    def _keep(self, fits: ManyFits, depths: list[int], sizes: list[tuple[int, int]]) -> None:
        """Score the folds that are finished."""
        objectives = fits.objectives.reshape(len(self._folds.splits), -1, len(sizes))
        if not len(done := np.flatnonzero(~np.isnan(objectives).any(axis=(1, 2)))):
            return
        scores = self._scores(fits, done.tolist()).reshape(len(done), -1, len(sizes))
        for depth in depths:
            # By number of leaves, each at the greatest depth that it can have.
            places = list({n: at for at, (d, n) in enumerate(sizes) if d <= depth}.values())
            costs = objectives[done][:, :, places]
            useful = (costs > costs[:, :, -1:]).sum(axis=2).max(axis=0) + 1
            self.trials[depth] = [
                [[Trial([score]) for score in own[:n]] for own, n in zip(fold, useful, strict=True)]
                for fold in scores[:, :, places].tolist()
            ]

    def _scores(self, fits: ManyFits, done: list[int]) -> Any:
        folds, size = self._folds, len(fits) // len(self._folds.splits)
        tests: list[Rows] = [folds.splits[fold][1] for fold in done]
        numbers = [range(fold * size, (fold + 1) * size) for fold in done]
        if self._is_accuracy and len(fits) * len(folds.y) <= _MOST_PREDICTIONS:
            predicted = np.asarray(fits.predict(folds.X))
            right = (
                predicted[own][:, test] == folds.y[test]
                for own, test in zip(numbers, tests, strict=True)
            )
            weights = map(folds.weights_of, tests)
            return np.array(
                [np.average(each, 1, w) for each, w in zip(right, weights, strict=True)]
            )
        held = (HeldOut(folds, test) for test in tests)
        return np.array(
            [
                [self._scorer(fits[at], rows) for at in own]
                for own, rows in zip(numbers, held, strict=True)
            ]
        )
