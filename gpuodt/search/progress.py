"""The live progress line."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.live import Live

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


class Standing(NamedTuple):
    objective: float
    bound: float
    share: float | None  # of the work that is settled for good, if that is known
    subtrees: int


class Progress:
    """Draws on standard error. With "auto" it waits a second, and stays silent in a pipe."""

    def __init__(self, verbose: bool | str) -> None:
        self._verbose = verbose
        self._due = _QUIET_SECONDS if verbose == "auto" else 0.0
        self._live: Live | None = None

    def due(self, seconds: float) -> bool:
        return bool(self._verbose) and seconds >= self._due

    def show(self, seconds: float, standing: Standing) -> None:
        objective, bound, share, subtrees = standing
        line = f"best {objective:,.10g}  bound {bound:,.10g}  "
        line += "" if share is None else f"searched {share:.1%}  "
        if share is not None or subtrees:
            line += f"{subtrees / max(seconds, 1e-3):,.0f} subtrees/s  "
        self.draw(seconds, line)

    def draw(self, seconds: float, line: str) -> None:
        """The seconds follow the line."""
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        self._due = seconds + _REDRAW_SECONDS
        line += f"{seconds:.1f} s"
        if self._live is None:
            console = Console(stderr=True)
            if console.is_jupyter:
                # rich's own live display needs ipywidgets there; a carriage return needs nothing.
                print(f"\r{line}  ", end="", file=sys.stdout, flush=True)
                return
            if not console.is_terminal:
                if self._verbose == "auto":
                    self._verbose = False
                else:
                    console.print(line, highlight=False, soft_wrap=True)
                    self._due = max(2 * seconds, _QUIET_SECONDS)
                return
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(Text(line), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._live, self._verbose = None, False
