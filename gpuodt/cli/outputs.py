"""The files that commands write."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import typer

from gpuodt.cli.console import note
from gpuodt.data.files import replace_atomically

_PICTURES = (".png", ".svg", ".pdf")
_DPI, _MAX_PIXELS = 150, 16_000


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that would lose a file."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        if any(_same_file(path, other) for other in taken):
            raise ValueError(f"{path} is named twice, and would be overwritten. Choose another.")
        folder = path.resolve().parent
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file, so it cannot be replaced.")
        if not folder.is_dir():
            raise ValueError(f"{path} cannot be written: there is no folder {folder}.")
        if not os.access(folder, os.W_OK):
            raise ValueError(f"{path} cannot be written: the folder {folder} is read-only.")
        taken.append(path)


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def picture_path(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PICTURES:
        raise typer.BadParameter(f"the name must end in one of {', '.join(_PICTURES)}.")
    return path


def deliver(
    model: Any,
    out: Path | None,
    report: Callable[[], None],
    plot: Path | None,
    draw: Callable[[Path], None],
) -> None:
    """Save, report and draw. Each is tried whatever became of the last, so a fault loses one."""
    with ExitStack() as outputs:  # its callbacks run last to first
        if plot:
            outputs.callback(draw, plot)
        outputs.callback(report)
        if out:
            model.save(out)
            note(f"Saved the model to {out}.")


def save_plot(model: Any, path: Path, max_depth: int | None = None) -> None:
    from matplotlib.figure import Figure

    from gpuodt.search.result import claim
    from gpuodt.tree.plot import plot

    figure = Figure()  # not pyplot's, which would look for a display
    plot(model.tree_, max_depth=max_depth, figure=figure, footnote=claim(model.result_))
    save_figure(figure, path)


def save_figure(figure: Any, path: Path) -> None:
    dpi = min(_DPI, _MAX_PIXELS / max(figure.get_size_inches()))
    with replace_atomically(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=dpi)
