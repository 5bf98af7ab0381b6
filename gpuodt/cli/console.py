"""Messages on standard error, and exit codes."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from gpuodt.cli.method import RENAMED

BAD_INPUT = 1  # 2 is typer's, for a malformed command
DEVICE_FAILED = 3
INTERRUPTED = 130

_NAMED_ALIKE = (
    *("split_penalty", "max_thresholds", "time_limit", "memory_limit", "target_error"),
    *("add_constraints", "class_weight", "cost_matrix"),
)
# By parameter. One without an underscore, such as method, is also a plain word in messages.
_OPTIONS = {
    parameter: f"--{option.replace('_', '-')}"
    for option, parameter in (RENAMED | {name: name for name in _NAMED_ALIKE}).items()
    if "_" in parameter
}
_PARAMETER = re.compile(rf"(?<![\w'(/\\])({'|'.join(_OPTIONS)})(?![\w'])(=?)")


def note(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and the user's mistakes as sentences, in the command line's own terms."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except KeyboardInterrupt:
            note("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        except (typer.Exit, typer.Abort):
            raise  # these are RuntimeErrors too
        except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
            note(f"Error: {_explained(error)}")
            raise typer.Exit(BAD_INPUT) from None


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    note(f"Warning: {_explained(message)}")


def _explained(problem: Exception | str) -> str:
    if isinstance(problem, OSError) and problem.filename:
        return f"{problem.filename}: {problem.strerror}."
    if isinstance(problem, MemoryError):
        return f"Out of memory. Use fewer rows, or a lower --memory-limit. {problem}"
    text = re.sub(rf"The '({'|'.join(_OPTIONS)})' parameter", r"\1", str(problem))
    text = re.sub(r"The '(lookahead|regularization)' parameter", r"--\1", text)
    text = re.sub(r"^best_trees\b", "gpuodt alternatives", re.sub("^within ", "--within ", text))
    text = re.sub(r"""\b(backend|strategy)=["'](\w+)["']""", r"--\1 \2", text)
    return _PARAMETER.sub(lambda found: _OPTIONS[found[1]] + " " * len(found[2]), text)
