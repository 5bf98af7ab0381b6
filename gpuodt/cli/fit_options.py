"""The options that set an estimator's parameters, and those that `fit` and `cluster` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpuodt.cli.options import reading
from gpuodt.cli.outputs import picture_path


def _number_or(convert: Callable[[str], Any], what: str, **words: Any) -> Callable[[str], Any]:
    """A parser for a number, or one of a few words."""

    def parse(text: str) -> Any:
        try:
            return words[text.lower()] if text.lower() in words else convert(text)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not {' or '.join([what, *words])}.") from None

    return parse


def _count_or_fraction(text: str) -> float:
    return float(text) if 0 < float(text) < 1 else int(text)


def _cost_or_percentage(text: str) -> float | str:
    number = float(text.strip().removesuffix("%"))
    return text.strip() if "%" in text else number


def share(text: str) -> float:
    """A parser for 0.05 or 5%."""
    with suppress(ValueError, ArithmeticError):
        digits = text.strip()
        number = Decimal(digits.removesuffix("%")) / (100 if digits.endswith("%") else 1)
        if 0 <= number <= 1:
            return float(number)
    raise typer.BadParameter(f"{text!r} is not a share such as 0.2 or 20%.")


def _device_numbers(text: str) -> tuple[int, ...]:
    return tuple(int(each) for each in text.split(","))


def panel(title: str) -> Callable[..., Any]:
    def option(help: str, metavar: str | None = None, parser: Any = None) -> Any:
        return typer.Option(help=help, metavar=metavar, parser=parser, rich_help_panel=title)

    return option


_trees, _search = panel("Which trees"), panel("The search")
_greedy, _paths, _cp, _forest = (
    panel(f"For --method {name}") for name in ("greedy", "column-generation", "cp", "forest")
)

_MIN_LEAF = _number_or(_count_or_fraction, "a whole number or a fraction below 1")
_THRESHOLDS = _number_or(int, "a whole number", auto="auto", all=None, none=None)
COST = _number_or(_cost_or_percentage, "a number or a percentage such as 0.5%")
_SECONDS = _number_or(float, "a number of seconds", none=None)
_COUNT = _number_or(int, "a whole number", none=None)
_REGULARIZATION = _number_or(float, "a number", auto="auto")
_DEVICES = _number_or(_device_numbers, "a list such as 0,1")

Out = Annotated[Path | None, typer.Option(help="Save the model, as JSON.")]
Plot = Annotated[
    Path | None, typer.Option(help="Draw the tree, as .png, .svg or .pdf.", callback=picture_path)
]
Json = Annotated[bool, typer.Option("--json", help="Print only the result, as one JSON object.")]
Depth = Annotated[
    Any, _trees("The most questions per row, or none, which is greedy's default.", "N", _COUNT)
]
TimeLimit = Annotated[Any, _search("Stop after this long, or none.", "SECONDS", _SECONDS)]
_IGNORE = reading("Leave this column out. Repeatable.", "COLUMN")
_KEEP = reading("Use a column that looks like an identifier. Repeatable.", "COLUMN")
Ignore = Annotated[list[str] | None, _IGNORE]
Keep = Annotated[list[str] | None, _KEEP]


@dataclass(frozen=True)
class ColumnOptions:
    ignore: Annotated[Sequence[str], _IGNORE] = ()
    keep: Annotated[Sequence[str], _KEEP] = ()
    text: Annotated[
        Sequence[str], reading("Read this column as categories. Repeatable.", "COLUMN")
    ] = ()


@dataclass(frozen=True)
class SearchOptions:
    """Each sets the estimator's parameter of its name, or of the name in `method.RENAMED`."""

    depth: Depth = "3"
    min_leaf: Annotated[Any, _trees("The fewest rows per leaf, or a share.", "N", _MIN_LEAF)] = "1"
    max_leaves: Annotated[int | None, _trees("The most leaves, or clusters.", "N")] = None
    split_penalty: Annotated[
        Any, _trees("What a split costs, in the objective's units or as 0.5%.", "COST", COST)
    ] = "0"
    max_thresholds: Annotated[
        Any, _trees("Cuts to try per numeric column, or auto, or all.", "N", _THRESHOLDS)
    ] = "auto"
    shrinkage: Annotated[
        float,
        _trees("Pull each leaf's value towards its ancestors', as by this many rows.", "ROWS"),
    ] = 0

    strategy: Annotated[
        Literal["auto", "dfs", "best_first", "lds"], _search("The order of the search.")
    ] = "auto"
    time_limit: TimeLimit = "600"
    memory_limit: Annotated[str, _search("For cache and frontier, such as 2GB.", "SIZE")] = "auto"
    backend: Annotated[
        Literal["auto", "cuda", "cpu", "numpy"], _search("Where the counting runs.")
    ] = "auto"
    devices: Annotated[Any, _search("The GPUs to use, such as 0,1.", "LIST", _DEVICES)] = None
    jobs: Annotated[int | None, _search("CPU threads; by default all.", "N")] = None
    scheduler: Annotated[
        str | None, _search("A Dask scheduler to spread the search over.", "ADDRESS")
    ] = None


@dataclass(frozen=True)
class MethodOptions(SearchOptions):
    """Also those that only `fit` has."""

    checkpoint: Annotated[Path | None, _search("Save progress here, and resume from it.")] = None
    seed: Annotated[
        int, panel("New rows")("For --holdout, --cv and column generation's subsamples.", "N")
    ] = 0

    criterion: Annotated[Literal["gini", "entropy", "kearns_mansour"], _greedy("The impurity.")] = (
        "gini"
    )
    lookahead: Annotated[
        int, _greedy("2 or 3 chooses splits by exact subtrees of that depth.", "N")
    ] = 1
    target_error: Annotated[
        float | None, _greedy("Stop at this share of training errors.", "SHARE")
    ] = None

    cuts: Annotated[
        Literal["at_most", "at_least", "equal", "none", "all", "generated"],
        _paths("How the relaxation is tightened."),
    ] = "at_most"
    pricing: Annotated[
        Literal["enumeration", "merged", "per_class"], _paths("How better paths are found.")
    ] = "enumeration"

    add_constraints: Annotated[
        str | None, _cp("Your function of (model, variables) that posts them.", "FILE.py:NAME")
    ] = None
    complete: Annotated[
        bool,
        typer.Option(
            "--complete",
            help="Every node above --depth must split.",
            rich_help_panel="For --method cp",
        ),
    ] = False
    search: Annotated[bool, _cp("Start from the optimal search's tree and bound.")] = True

    boosting: Annotated[
        Literal["lpboost", "mdboost"], _forest("What the margins should be best in.")
    ] = "lpboost"
    max_trees: Annotated[Any, _forest("The most trees to generate, or none.", "N", _COUNT)] = "100"
    regularization: Annotated[
        Any, _forest("Greater values give simpler forests.", "NUMBER", _REGULARIZATION)
    ] = "auto"
