"""Model files: versioned JSON, as `docs/model-format.md` specifies it.

An estimator with one tree has `tree_` and `_adopt(tree, result)`. One whose state is more than
that, such as a forest, has `_state_to_json()`, which gives a dict of plain values, and
`_state_from_json(fields, result)`, which trusts none of them and raises a ValueError.
"""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuodt.data.files import replace_atomically
from gpuodt.estimators.recording import parameter_from_json, parameter_to_json
from gpuodt.estimators.registry import MODULES, estimator_class
from gpuodt.search.result import Result, Step
from gpuodt.tree.document import needs_version_3, tree_from_json, tree_to_json
from gpuodt.tree.fields import field, require

FORMAT = "gpuodt-model"
VERSION = 3

_NUMBER = (int, float)
_RESULT_FIELDS: dict[str, tuple[type, ...]] = {
    "objective": _NUMBER,
    "lower_bound": (*_NUMBER, type(None)),
    "status": (str,),
    "scope": (str,),
    "backend": (str,),
    "kernels": (str,),
    "seconds": _NUMBER,
    "subtrees": (int,),
    "cache_hits": (int,),
    "cache_evictions": (int,),
    "peak_bytes": (int,),
}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator. One that chose its parameters is saved with those it chose."""
    result = {name: getattr(estimator.result_, name) for name in _RESULT_FIELDS}
    if estimator.result_.details:
        result["details"] = estimator.result_.details
    # JSON has no infinity: it is null where a search had no bound, or as yet no allowed tree.
    history = [list(map(_or_null, step)) for step in estimator.result_.history]
    result |= {"lower_bound": _or_null(result["lower_bound"]), "history": history}
    has_nulls = result["lower_bound"] is None or any(None in step for step in history)
    chosen = getattr(estimator, "best_estimator_", estimator)
    kind = next(c.__name__ for c in type(chosen).__mro__ if c.__name__ in MODULES)
    parameters = chosen.get_params(deep=False)
    if parameters.get("time_limit") == math.inf:
        parameters["time_limit"] = None  # which means the same, and JSON has no infinity
    if hasattr(estimator, "_state_to_json"):
        version, state = 2, {"state": estimator._state_to_json()}
    else:
        state = {"tree": tree_to_json(estimator.tree_)}
        # A tree of plain class counts stays readable by the releases that know no other.
        version = 2 if "outcome" in state["tree"] or has_nulls else 1
    if any(needs_version_3(each.tree_) for each in getattr(estimator, "estimators_", [estimator])):
        version = 3
    document = {
        "format": FORMAT,
        "version": version,
        "estimator": kind,
        "parameters": {name: parameter_to_json(value) for name, value in parameters.items()},
        **state,
        "result": result,
    }
    text = json.dumps(document, indent=1, allow_nan=False, default=_plain)
    with replace_atomically(Path(path)) as temporary:
        temporary.write_text(text + "\n", encoding="ascii")


def _or_null(number: float) -> float | None:
    return None if math.isinf(number) else number


def _step(seconds: float, objective: float | None, lower_bound: float | None) -> Step:
    return Step(
        float(seconds),
        math.inf if objective is None else float(objective),
        -math.inf if lower_bound is None else float(lower_bound),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"A model file cannot hold {value!r}.")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. This needs no GPU, and runs no code from the file.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or needs a newer gpuodt.
    """
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is not a gpuodt model, or is damaged: it is not valid JSON ({error})."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(
            f"{name} is not a gpuodt model: save() and `gpuodt fit --out` write those."
        )

    version, kind = document.get("version"), document.get("estimator")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{name} is in model format {version}, and this gpuodt reads up to {VERSION}. "
            "Upgrade gpuodt."
        )
    if isinstance(kind, str) and kind not in MODULES:
        raise ValueError(f"{name} holds a {kind!r}, which this gpuodt lacks. Upgrade gpuodt.")
    try:
        return _restore(document)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: {error}. Restore it, or fit again.") from error


def _restore(document: dict[str, Any]) -> Any:
    if field(document, "version", int) < 1:
        raise ValueError("there is no such version")
    model = estimator_class(field(document, "estimator", str))()
    # Parameters only record how the tree was found, so those of a later release can be left out.
    parameters = field(document, "parameters", dict)
    known = parameters.keys() & model.get_params(deep=False)
    model.set_params(**{name: parameter_from_json(parameters[name]) for name in known})

    result = field(document, "result", dict)
    values = {key: field(result, key, *types) for key, types in _RESULT_FIELDS.items()}
    if values["lower_bound"] is None:
        values["lower_bound"] = -math.inf
    values |= {key: float(values[key]) for key in ("objective", "lower_bound", "seconds")}
    restored = Result(
        details=field(result, "details", dict) if "details" in result else {},
        history=tuple(_step(*step) for step in field(result, "history", list)),
        **values,
    )
    if hasattr(model, "_state_from_json"):
        model._state_from_json(field(document, "state", dict), restored)
        return model
    tree = tree_from_json(field(document, "tree", dict))
    require(
        isinstance(tree.outcome, getattr(model, "_outcome", object)),
        f"a tree of {tree.outcome.kind} is not one of {type(model).__name__}",
    )
    model._adopt(tree, restored)
    return model
