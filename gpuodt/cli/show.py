"""`gpuodt show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuodt.cli.console import plain_messages
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.outputs import check_outputs, picture_path, save_plot


def show(
    model: Annotated[Path, typer.Argument(help="A file from `gpuodt fit --out`.")],
    format: Annotated[
        Literal["text", "dot", "sql", "python"], typer.Option(help="What to print.")
    ] = "text",
    depth: Annotated[
        int | None, typer.Option(min=0, help="Leave out the nodes below this depth.", metavar="N")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Also draw the tree, as .png, .svg or .pdf.", callback=picture_path),
    ] = None,
    tree: Annotated[
        int | None, typer.Option(min=1, help="Only this tree of a forest, from 1.", metavar="N")
    ] = None,
) -> None:
    """Print a saved tree as text, Graphviz, SQL or Python."""
    if depth is not None and format in ("sql", "python"):
        raise typer.BadParameter("--depth would change what SQL or Python predicts.")
    with plain_messages():
        from gpuodt.estimators.persistence import load

        check_outputs([plot], [model])
        fitted = load(model)
        count = len(trees_of(fitted))
        if tree is not None and tree > count:
            raise ValueError(f"There is no tree {tree}: {model} holds {count:,}.")
        if is_forest(fitted) and tree is not None:
            fitted = fitted.estimators_[tree - 1]
        elif is_forest(fitted) and (plot or format != "text"):
            raise ValueError(
                f"{model} holds a forest, and only text shows all of it. For one of its trees, "
                f"pass --tree with a number from 1 to {count:,}."
            )
        if plot:
            save_plot(fitted, plot, depth)
        export = getattr(fitted, "export_text" if format == "text" else f"to_{format}")
        print((export() if depth is None else export(max_depth=depth)).removesuffix("\n"))
