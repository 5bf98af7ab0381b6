"""The solvers of the `solvers` extra, imported at first use."""

from importlib import import_module
from typing import Any


def solver_module(name: str, user: str) -> Any:
    """Import `name`, or tell how to get it for the estimator called `user`."""
    try:
        return import_module(name)
    except ImportError as error:
        cause = str(error)
        if "undefined symbol" in cause and "Highs" in cause:
            cause = "highspy 1.15 and OR-Tools cannot be imported into one process"
        raise ImportError(
            f'{user} needs {name.partition(".")[0]} ({cause}). Run: pip install "gpuodt[solvers]"'
        ) from error
