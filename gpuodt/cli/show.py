"""`gpuodt show`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuodt.cli import options
from gpuodt.cli.console import note, plain_messages
from gpuodt.cli.costs import label_of
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.outputs import check_outputs, picture_path, save_plot
from gpuodt.cli.spreadsheet import frame_lines, write_csv
from gpuodt.data.files import replace_atomically


def show(
    model: options.Model,
    format: Annotated[
        Literal["text", "dot", "sql", "python", "leaves"], typer.Option(help="What to print.")
    ] = "text",
    output: Annotated[
        Literal["prediction", "probability", "leaf"],
        typer.Option(help="What the SQL or the Python gives for a row."),
    ] = "prediction",
    label: options.Label = None,
    depth: Annotated[
        int | None, typer.Option(min=0, help="Leave out the nodes below this depth.", metavar="N")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Also draw the tree, as .png, .svg or .pdf.", callback=picture_path),
    ] = None,
    onnx: Annotated[Path | None, typer.Option(help="Also save the tree as an ONNX model.")] = None,
    tree: Annotated[
        int | None, typer.Option(min=1, help="Only this tree of a forest, from 1.", metavar="N")
    ] = None,
) -> None:
    """Print a saved tree as text, Graphviz, SQL, Python, or a CSV table of its leaves."""
    is_code = format in ("sql", "python")
    if depth is not None and (is_code or onnx):
        raise typer.BadParameter("--depth would change what SQL, Python or ONNX predicts.")
    if depth is not None and format == "leaves":
        raise typer.BadParameter("--depth does not go with --format leaves.")
    if output != "prediction" and not is_code:
        raise typer.BadParameter("--output goes with --format sql or python.")
    if label is not None and output != "probability" and format != "leaves":
        raise typer.BadParameter("--label goes with --output probability, or --format leaves.")
    with plain_messages():
        from gpuodt.estimators.persistence import load

        check_outputs([plot, onnx], [model])
        fitted = load(model)
        count = len(trees_of(fitted))
        if tree is not None and tree > count:
            raise ValueError(f"There is no tree {tree}: {model} holds {count:,}.")
        if is_forest(fitted) and tree is not None:
            fitted = fitted.estimators_[tree - 1]
        elif is_forest(fitted) and (plot or onnx or format != "text"):
            raise ValueError(
                f"{model} holds a forest, and only text shows all of it. For one of its trees, "
                f"pass --tree with a number from 1 to {count:,}."
            )
        if plot:
            save_plot(fitted, plot, depth)
        chosen = label_of(label, trees_of(fitted)[0])
        if onnx:
            with replace_atomically(onnx) as temporary:
                temporary.write_bytes(fitted.to_onnx().SerializeToString())
            note(f"Saved the ONNX model to {onnx}.")
        if format == "leaves":
            write_csv(frame_lines(fitted.leaf_table(label=chosen)), None)
            return
        export = getattr(fitted, "export_text" if format == "text" else f"to_{format}")
        chosen = chosen if output == "probability" else None
        text = export(output, label=chosen) if is_code else export(max_depth=depth)
        if output == "probability" and label is None:
            meant = fitted.classes_[-1] if chosen is None else chosen
            note(f"The probability is that of {str(meant)!r}; see --label.")
        print(text.removesuffix("\n"))
