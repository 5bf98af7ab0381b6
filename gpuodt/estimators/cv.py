"""An optimal tree whose depth and size are chosen by cross-validation."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np

from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import explain, warn
from gpuodt.estimators.fitting.fitted import TreeClassifier
from gpuodt.estimators.fitting.folds import Folds, Rows, Trial
from gpuodt.estimators.fitting.optimal import SearchEstimator
from gpuodt.estimators.fitting.parameters import read_settings
from gpuodt.search.budget import Budget
from gpuodt.search.options import SearchOptions
from gpuodt.search.result import Result

_LAST_MOMENT = 1e-3  # seconds: what a search gets once the time is up
_AFTER_CTRL_C = 1.0  # seconds for the tree on all rows

_Trials = dict[int | None, list[list[Trial]]]  # by depth, fold and size


class _NoScore(ValueError):
    """The scorer judged none of the folds."""


@with_parameters
class OptimalTreeClassifierCV(TreeClassifier, SearchEstimator):
    """An optimal tree whose depth and number of leaves are chosen by cross-validation.

    For each fold and depth, one search gives the optimal tree of every size. The pair with the best
    mean score is fitted on all rows; on a tie, the one with fewer leaves, then less depth.

    Parameters
    ----------
    max_depth : int or None, default=3
        Depths from 1 to this are tried. With None, only the size is chosen.
    cv : int, splitter or iterable of index pairs, default=5
        A number gives stratified folds without shuffling, fewer if no class has that many rows.
    scoring : str, callable or None, default=None
        A scikit-learn scorer. None is the objective on the held-out rows, with their weights and
        costs; under an objective of your own, accuracy.
    max_leaf_nodes : int or None, default=None
        The largest size that is tried.
    time_limit : float or None, default=600
        Seconds for the whole fit. Each search gets an equal share of what is left, and the
        greatest depths are left out if that is too little to start them. A depth left out, or a
        tree unproven, gives a `ConvergenceWarning`.
    objective, class_weight, cost_matrix, min_samples_leaf, split_penalty, max_thresholds, \
strategy, memory_limit, backend, devices, n_jobs, constraints, client, verbose
        As for `OptimalTreeClassifier`.

    Attributes
    ----------
    best_params_ : dict
        The chosen `max_depth` and `max_leaf_nodes`.
    best_score_ : float
        Their mean held-out score.
    best_estimator_ : OptimalTreeClassifier
        The model fitted with them on all rows.
    cv_results_ : dict of arrays
        An entry for each pair, in `GridSearchCV`'s spelling. `all_optimal` says whether the trees
        of all folds were proven.
    tree_, result_, classes_, n_features_in_, feature_names_in_
        Those of `best_estimator_`, except that `result_.seconds` and `result_.status` cover the
        whole fit: it is "optimal" only if every depth was tried and every fold's trees were proven.
    """

    _: KW_ONLY
    cv: Any = 5
    scoring: Any = None
    objective: Any = "error"
    class_weight: Any = None
    cost_matrix: Any = None

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Choose the depth and size, then fit.

        `groups` goes to the splitter. `sample_weight` weighs the rows in fits and scores alike.

        On Ctrl-C, once a fold has been scored, the best pair so far gets a second to be fitted on
        all rows. That model is kept, with the status "interrupted", and KeyboardInterrupt is
        raised.
        """
        problem, options, *_ = read_settings(self._model())
        folds = Folds(self._model(), X, y, sample_weight, self.scoring)
        splits = folds.split(self.cv, groups)
        depths = [*range(1, problem.max_depth or 0), problem.max_depth]

        trials: _Trials = {}
        fits: list[OptimalTreeClassifier] = []

        def fit_best(time_limit: float) -> None:
            fits.append(self._model(**self._choose(trials)[1], time_limit=time_limit))
            fits[-1]._search(folds.X, y, sample_weight)

        try:
            self._try_depths(trials, depths, folds, splits, options)
            fit_best(_share(options, 1))
        except KeyboardInterrupt:
            if trials and not (fits and hasattr(fits[-1], "tree_")):
                with suppress(InfeasibleError, NoTreeFoundError, _NoScore):
                    fit_best(_AFTER_CTRL_C)
            if fits and hasattr(fits[-1], "tree_"):
                self._keep(fits[-1], trials, "interrupted", options)
            raise
        model, dropped = fits[-1], [depth for depth in depths if depth not in trials]
        statuses = [model.result_.status, *["time_limit"] * len(dropped)]
        statuses += [trial.status for trial in _unproven(trials)]
        status = next((each for each in statuses if each != "optimal"), "optimal")
        self._keep(model, trials, status, options)
        if status != "optimal":
            warn(_shortfall(status, self.time_limit, dropped, trials, model.result_), stacklevel=3)
        return self

    def _try_depths(
        self,
        trials: _Trials,
        depths: list[int | None],
        folds: Folds,
        splits: list[tuple[Rows, Rows]],
        options: SearchOptions,
    ) -> None:
        """Fill `trials` so that whenever Ctrl-C comes, all its depths have the same folds."""
        searches_left = len(depths) * len(splits) + 1
        for depth in depths:
            began, scored = self._clock(), []
            for train, test in splits:
                model = self._model(max_depth=depth, time_limit=_share(options, searches_left))
                scored.append(folds.try_sizes(model, train, test))
                searches_left -= 1
                if depth == depths[0] or len(scored) == len(splits):
                    trials[depth] = scored
            # Even a search that is out of time takes some, and a deeper one takes no less.
            if self._clock() - began > _share(options, 1):
                break

    def _choose(self, trials: _Trials) -> tuple[dict[str, Any], dict[str, Any], float]:
        """The table of scores, and the best pair with its own."""
        results = _tabulate(trials)
        best = int(results["rank_test_score"].argmin())
        score = float(results["mean_test_score"][best])
        if score == -math.inf:
            raise _no_size(self.constraints, results["all_optimal"].all())
        return results, results["params"][best], score

    def _keep(
        self, model: OptimalTreeClassifier, trials: _Trials, status: str, options: SearchOptions
    ) -> None:
        self.cv_results_, self.best_params_, self.best_score_ = self._choose(trials)
        self.best_estimator_ = model.set_params(time_limit=self.time_limit)
        seconds = self._clock() - options.started
        self._adopt(model.tree_, replace(model.result_, status=status, seconds=seconds))

    def _model(self, **changes: Any) -> OptimalTreeClassifier:
        parameters = self.get_params(deep=False) | changes
        del parameters["cv"], parameters["scoring"]
        model = OptimalTreeClassifier(**parameters)
        if "_clock" in vars(self):
            model._clock = self._clock
        return model


def _unproven(trials: _Trials) -> list[Trial]:
    sizes = (trial for folds in trials.values() for fold in folds for trial in fold)
    return [trial for trial in sizes if trial.status != "optimal"]


def _shortfall(
    status: str, time_limit: float | None, dropped: list[int | None], trials: _Trials, last: Result
) -> str:
    """What was left undone, and what to change."""
    cause, advice = explain(status, time_limit, "lower max_depth, cv or max_thresholds")
    sentences = [f"Cross-validation ended without a proof: {cause}."]
    if len(dropped) == 1:
        sentences.append(f"Depth {dropped[0]} was not tried.")
    elif dropped:
        sentences.append(f"Depths {dropped[0]} to {dropped[-1]} were not tried.")
    for depth, folds in trials.items():
        if gaps := [trial.gap for trial in _unproven({depth: folds})]:
            count = sum(any(trial.status != "optimal" for trial in fold) for fold in folds)
            sentences.append(
                f"At {'any depth' if depth is None else f'depth {depth}'}, {count} of "
                f"{len(folds)} folds are unproven, with a gap of up to {max(gaps):,.10g}."
            )
    sentences.append(f"The tree of the chosen size has a gap of {last.gap:,.10g} on all rows.")
    return " ".join([*sentences, advice])


def _no_size(constraints: Any, is_proven: bool) -> Exception:
    message = f"No size has a tree in every fold that meets {constraints!r}"
    if is_proven:
        return InfeasibleError(f"{message}. A fold has fewer rows than X. Loosen a constraint.")
    return NoTreeFoundError(f"{message}, so far as the search got. Raise time_limit.")


def _share(options: SearchOptions, searches_left: int) -> float:
    return max(Budget(options).left() / searches_left, _LAST_MOMENT)


def _tabulate(trials: _Trials) -> dict[str, Any]:
    """One entry per depth and size, ordered by size and then depth: the order of preference."""
    pairs = [
        (leaves, depth)
        for depth, folds in trials.items()
        for leaves in range(1, max(map(len, folds)) + 1)
        # A tree of so few leaves is no deeper than a depth that was tried before.
        if depth is None or depth <= 1 or leaves > depth
    ]
    pairs.sort()
    # A frontier ends where more leaves cannot help, so its last tree stands for larger sizes.
    cells = [[fold[min(n, len(fold)) - 1] for fold in trials[depth]] for n, depth in pairs]
    scores = np.array([[trial.score for trial in pair] for pair in cells], np.float64)
    # A fold that the scorer cannot judge, such as one class under ROC AUC, favours no pair.
    judged = scores[:, ~np.isnan(scores).any(axis=0)]
    if not judged.size:
        raise _NoScore("The scorer gave NaN on every fold. Choose another `scoring` or `cv`.")
    mean = judged.mean(axis=1)
    with np.errstate(invalid="ignore"):  # a size with no feasible tree scores minus infinity
        spread = judged.std(axis=1)
    rounded = mean.round(12)
    return {
        "params": [{"max_depth": depth, "max_leaf_nodes": leaves} for leaves, depth in pairs],
        "param_max_depth": np.array([depth for _, depth in pairs]),
        "param_max_leaf_nodes": np.array([leaves for leaves, _ in pairs]),
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": mean,
        "std_test_score": spread,
        "rank_test_score": 1 + (rounded[None, :] > rounded[:, None]).sum(axis=1),
        "all_optimal": np.array([all(t.status == "optimal" for t in pair) for pair in cells]),
    }
