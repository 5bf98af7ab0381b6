"""The entrance: `gpuodt.fit_many`."""

from __future__ import annotations

import warnings
from contextlib import closing
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from gpuodt.backends import compiling
from gpuodt.estimators.fitting.convergence import SMALLER_SEARCH, explain, warn
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.many.cluster import spread
from gpuodt.estimators.many.requests import Lists, Requests
from gpuodt.estimators.many.results import FAILED, NOT_RUN, ManyFits
from gpuodt.estimators.many.running import run
from gpuodt.search.progress import Progress


def fit_many(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    rows: Any = None,
    targets: Any = None,
    sample_weights: Any = None,
    parameters: Any = None,
) -> ManyFits:
    """Fit an estimator once for each entry of the lists given, which have one length.

    Each model is the one that `fit` gives for that entry alone. A fit that fails spoils no other,
    and gives a `FitFailedWarning`; if all fail, the first error is raised. On Ctrl-C the fits that
    are done are returned, with a warning.

    Parameters
    ----------
    estimator : a gpuodt estimator
        It is not changed. Its `time_limit` and `memory_limit` are for each fit. Its `n_jobs`,
        `devices`, `client` and `verbose` are for all of them together.
    X, y
        As for the estimator's `fit`. `y` is not needed with `targets`.
    rows : list of array-like, optional
        Each fit's row positions, with repeats allowed, or a mask of the rows.
    targets : list of array-like, optional
        Each fit's `y`, for all rows of `X`.
    sample_weights : list of array-like, optional
        Each fit's `sample_weight`, for all rows of `X`.
    parameters : list of dict, optional
        What each fit changes in the estimator, as for `set_params`.

    Returns
    -------
    ManyFits
        A sequence of fitted estimators, with their `objectives` and `predict`.

    Examples
    --------
    >>> from gpuodt import OptimalTreeClassifier, fit_many
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> depths = [{"max_depth": 1}, {"max_depth": 2}]
    >>> fit_many(OptimalTreeClassifier(), X, y, parameters=depths).objectives.tolist()
    [2.0, 0.0]
    """
    requests = Requests.read(estimator, X, y, Lists(rows, targets, sample_weights, parameters))
    fits, began = ManyFits(len(requests)), compiling.clock()
    with closing(Progress(getattr(estimator, "verbose", "auto"))) as progress:

        def poll() -> None:
            if progress.due(seconds := compiling.clock() - began):
                rate = fits._n_ended / max(seconds, 1e-3)
                progress.draw(seconds, f"{fits._n_ended:,} of {len(fits):,} fits  {rate:,.1f}/s  ")

        try:
            (run if getattr(estimator, "client", None) is None else spread)(requests, fits, poll)
        except KeyboardInterrupt:
            if not fits._kept:
                raise
            warnings.warn(
                f"Ctrl-C stopped fit_many after {fits._n_ended:,} of {len(fits):,} fits. Those are "
                f"kept, and the others have the status {NOT_RUN!r}.",
                stacklevel=2,
            )
    _tell_of_faults(fits, estimator)
    return fits


def _tell_of_faults(fits: ManyFits, estimator: Any) -> None:
    if fits.errors:
        first = min(fits.errors)
        if len(fits.errors) == len(fits):
            raise fits.errors[first]
        warnings.warn(
            f"{len(fits.errors):,} of {len(fits):,} fits failed, and `errors` holds their "
            f"exceptions. The first is fit {first:,}: {fits.errors[first]}",
            FitFailedWarning,
            stacklevel=3,
        )
    # The other estimators have told of their own fits.
    is_proven = (fits.statuses[:, None] == np.array(["optimal", FAILED, NOT_RUN])).any(axis=1)
    if isinstance(estimator, OptimalTree) and len(unproven := np.flatnonzero(~is_proven)):
        model = fits[unproven[0]]
        cause, advice = explain(model.result_.status, model.time_limit, SMALLER_SEARCH)
        warn(
            f"{len(unproven):,} of {len(fits):,} trees are not proven optimal, and `statuses` says "
            f"which. The first is fit {unproven[0]:,}: {cause}. {advice}",
            stacklevel=4,
        )
