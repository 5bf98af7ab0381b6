"""`gpuodt cluster`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpuodt.cli import fit_options as of_fit
from gpuodt.cli import options
from gpuodt.cli.console import INTERRUPTED, note, plain_messages
from gpuodt.cli.groups import with_groups
from gpuodt.cli.method import fit_model
from gpuodt.cli.outputs import check_outputs, deliver, picture_path, save_figure
from gpuodt.errors import InfeasibleError, NoTreeFoundError

if TYPE_CHECKING:
    from gpuodt.cli.link_files import Rows

_OWN_TERMS = {
    r"(?<!')\bn_clusters=?(?=\d)": "--clusters ",
    r"(?<!')\bn_clusters\b": "--clusters",
    r"The 'epsilon' parameter": "--epsilon",
    r"Leave smart_pairs on": "Drop --no-smart-pairs",
    r"Leave it out,": "Leave it out with --ignore or --id,",
    r"^X has": "The table has",
    r"rows of X \(n_samples=(\d+)\)": r"table's \1 rows",
}


@with_groups
def cluster(
    table: Annotated[Path, typer.Argument(help=options.FORMATS)],
    links: Annotated[
        Path | None,
        typer.Argument(help="A table headed first,second,link with lines such as 1,7,must."),
    ] = None,
    clusters: Annotated[int, typer.Option(help="How many; none is left empty.", min=1)] = 2,
    objective: Annotated[
        Literal["pareto", "diameter", "split"],
        typer.Option(help="Narrow clusters, clusters far apart, or both."),
    ] = "pareto",
    epsilon: Annotated[
        float, typer.Option(help="The tolerance, where each column runs from 0 to 100.", min=0)
    ] = 0.1,
    smart_pairs: Annotated[bool, typer.Option(help="Leave out needless pair clauses.")] = True,
    id_column: Annotated[
        str | None,
        typer.Option("--id", help="The column by which the links name rows.", metavar="COLUMN"),
    ] = None,
    count_from: Annotated[
        int, typer.Option(help="Without --id: the number of the first row below the header.", min=0)
    ] = 1,
    out: of_fit.Out = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw rows, cuts and links: .png, .svg or .pdf.", callback=picture_path),
    ] = None,
    wcnf: Annotated[
        Path | None, typer.Option(help="Only write the problem, for a MaxSAT solver.")
    ] = None,
    as_json: of_fit.Json = False,
    depth: of_fit.Depth = "3",
    time_limit: of_fit.TimeLimit = "600",
    ignore: of_fit.Ignore = None,
    keep: of_fit.Keep = None,
    *,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Find the best clusters that honour must-links and cannot-links, and that a tree explains."""
    if wcnf and (out or plot or as_json):
        raise typer.BadParameter("--wcnf solves nothing, so it takes no --out, --plot or --json.")
    with plain_messages():
        from gpuodt.cli.link_files import Choices, read_links, read_rows
        from gpuodt.estimators.constrained_clustering import ConstrainedTreeClustering

        check_outputs([out, plot, wcnf], [table, links])
        choices = Choices(ignore or (), keep or ())
        rows = read_rows(table, id_column, count_from, choices, layout, notation)
        pairs = read_links(links, rows, layout) if links else {}
        settings: dict[str, Any] = {"max_depth": depth, "time_limit": time_limit}
        model = ConstrainedTreeClustering(
            clusters, objective=objective, epsilon=epsilon, smart_pairs=smart_pairs, **settings
        )
        with _in_own_terms(rows, as_json):
            if wcnf:
                given: dict[str, Any] = pairs
                note(f"Wrote {model.write_wcnf(wcnf, rows.X, **given):,} clauses to {wcnf}.")
                return
            fit_model(model, rows.X, **pairs)
        draw = partial(_save_plot, model, rows, pairs)
        deliver(model, out, partial(_print, model, pairs, as_json), plot, draw)
    if model.result_.status == "interrupted":
        raise typer.Exit(INTERRUPTED)


@contextmanager
def _in_own_terms(rows: Rows, as_json: bool) -> Iterator[None]:
    try:
        yield
    except (ValueError, NoTreeFoundError, ImportError) as error:
        message = str(error)
        for pattern, option in _OWN_TERMS.items():
            message = re.sub(pattern, option, message)
        if as_json and isinstance(error, InfeasibleError | NoTreeFoundError):
            verdict = "infeasible" if isinstance(error, InfeasibleError) else "unknown"
            print(json.dumps({"verdict": verdict, "optimal": False}))
        raise ValueError(rows.in_own_terms(message)) from error


def _print(model: Any, pairs: dict[str, Any], as_json: bool) -> None:
    from gpuodt.tree.wording import counted

    result = model.result_
    if as_json:
        print(json.dumps(result.to_dict() | {"labels": model.labels_.tolist()}))
        return
    cause = "the time limit was reached" if result.status == "time_limit" else "interrupted"
    proof = f"optimal: {result.guarantee}"
    if result.verdict != "optimal":
        proof = f"feasible, not proven ({cause}): the gap is {result.gap:,.0f} distance classes"
    split = "none" if result.split is None else f"{result.split:.4g}"
    print(
        f"{model.export_text()}\n"
        f"Links      {counted(len(pairs.get('must_link', ())), 'must-link')} and "
        f"{counted(len(pairs.get('cannot_link', ())), 'cannot-link')}, all honoured\n"
        f"Distances  diameter {result.diameter:.4g}, split {split}, with columns from 0 to 100\n"
        f"Result     {proof}\n"
        f"Time       {result.seconds:.2f} s"
    )


def _save_plot(model: Any, rows: Rows, pairs: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 5.5), layout="constrained")  # not pyplot's, which would look for a display
    model.plot_clusters(rows.X, **pairs, ax=figure.subplots())
    save_figure(figure, path)
