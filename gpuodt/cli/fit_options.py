"""The options of `gpuodt fit`, as typer reads them from annotations."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpuodt.cli.options import FORMATS, reading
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


def _device_numbers(text: str) -> tuple[int, ...]:
    return tuple(int(each) for each in text.split(","))


def _panel(title: str) -> Callable[..., Any]:
    def option(help: str, metavar: str | None = None, parser: Any = None) -> Any:
        return typer.Option(help=help, metavar=metavar, parser=parser, rich_help_panel=title)

    return option


_goal, _trees, _search = map(_panel, ("What to learn", "Which trees", "The search"))
_greedy, _paths, _cp, _forest = (
    _panel(f"For --method {name}") for name in ("greedy", "column-generation", "cp", "forest")
)

_MIN_LEAF = _number_or(_count_or_fraction, "a whole number or a fraction below 1")
_THRESHOLDS = _number_or(int, "a whole number", auto="auto", all=None, none=None)
_SECONDS = _number_or(float, "a number of seconds", none=None)
_COUNT = _number_or(int, "a whole number", none=None)
_REGULARIZATION = _number_or(float, "a number", auto="auto")
_DEVICES = _number_or(_device_numbers, "a list such as 0,1")

Table = Annotated[Path | None, typer.Argument(help=FORMATS)]
Example = Annotated[
    Literal["breast-cancer", "iris", "wine", "digits", "diabetes"] | None,
    typer.Option(help="Use a data set of scikit-learn's, not a table."),
]
Out = Annotated[Path | None, typer.Option(help="Save the model, as JSON.")]
Plot = Annotated[
    Path | None, typer.Option(help="Draw the tree, as .png, .svg or .pdf.", callback=picture_path)
]
Json = Annotated[bool, typer.Option("--json", help="Print only the result, as one JSON object.")]

Task = Annotated[
    Literal["classification", "regression", "clustering", "policy", "survival"] | None,
    _goal("The kind of tree; by default classification."),
]
Method = Annotated[
    Literal["optimal", "greedy", "column-generation", "cp", "forest"],
    _goal("How to learn it. All but optimal are for classification."),
]
Target = Annotated[
    list[str] | None, _goal("The column to predict. Repeatable for regression.", "COLUMN")
]
Reward = Annotated[
    list[str] | None, _goal("For a policy: what one action earns. Repeatable.", "COLUMN")
]
Time = Annotated[str | None, _goal("For survival: the time of event or censoring.", "COLUMN")]
Event = Annotated[str | None, _goal("For survival: 1 or true if the event was seen.", "COLUMN")]
Weights = Annotated[str | None, _goal("The weight of each row.", "COLUMN")]
Objective = Annotated[
    str | None,
    _goal("Such as balanced_accuracy, f1, mcc or absolute_error; or FILE.py:NAME.", "NAME"),
]
ClassWeight = Annotated[
    list[str] | None, _goal("A class's weight, or balanced. Repeatable.", "CLASS=WEIGHT")
]
CostMatrix = Annotated[
    str | None, _goal("A row for each true class, as '0,1;5,0' or in a CSV file.", "COSTS")
]

Depth = Annotated[
    Any, _trees("The most questions per row, or none, which is greedy's default.", "N", _COUNT)
]
MinLeaf = Annotated[Any, _trees("The least rows per leaf, or a share.", "N", _MIN_LEAF)]
MaxLeaves = Annotated[int | None, _trees("The most leaves, or clusters.", "N")]
SplitPenalty = Annotated[float, _trees("What a split costs, in the objective's units.", "COST")]
MaxThresholds = Annotated[
    Any, _trees("Cuts to try per numeric column, or auto, or all.", "N", _THRESHOLDS)
]

Strategy = Annotated[
    Literal["auto", "dfs", "best_first", "lds"], _search("The order of the search.")
]
TimeLimit = Annotated[Any, _search("Stop after this long, or none.", "SECONDS", _SECONDS)]
MemoryLimit = Annotated[str, _search("For cache and frontier, such as 2GB.", "SIZE")]
Checkpoint = Annotated[Path | None, _search("Save progress here, and resume from it.")]
Backend = Annotated[Literal["auto", "cuda", "cpu", "numpy"], _search("Where the counting runs.")]
Devices = Annotated[Any, _search("The GPUs to use, such as 0,1.", "LIST", _DEVICES)]
Jobs = Annotated[int | None, _search("CPU threads; by default all.", "N")]
Scheduler = Annotated[str | None, _search("A Dask scheduler to spread the search over.", "ADDRESS")]

Criterion = Annotated[Literal["gini", "entropy", "kearns_mansour"], _greedy("The impurity.")]
Lookahead = Annotated[int, _greedy("2 or 3 chooses splits by exact subtrees of that depth.", "N")]
TargetError = Annotated[float | None, _greedy("Stop at this share of training errors.", "SHARE")]

Cuts = Annotated[
    Literal["at_most", "at_least", "equal", "none", "all", "generated"],
    _paths("How the relaxation is tightened."),
]
Pricing = Annotated[
    Literal["enumeration", "merged", "per_class"], _paths("How better paths are found.")
]
Seed = Annotated[int, _paths("For the subsamples that choose the candidate splits.", "N")]

AddConstraints = Annotated[
    str | None, _cp("Your function of (model, variables) that posts them.", "FILE.py:NAME")
]
Complete = Annotated[
    bool,
    typer.Option(
        "--complete", help="Every node above --depth must split.", rich_help_panel="For --method cp"
    ),
]
Search = Annotated[bool, _cp("Start from the optimal search's tree and bound.")]

Boosting = Annotated[Literal["lpboost", "mdboost"], _forest("What the margins should be best in.")]
MaxTrees = Annotated[Any, _forest("The most trees to generate, or none.", "N", _COUNT)]
Regularization = Annotated[
    Any, _forest("Greater values give simpler forests.", "NUMBER", _REGULARIZATION)
]

Ignore = Annotated[list[str] | None, reading("Leave this column out. Repeatable.", "COLUMN")]
Keep = Annotated[
    list[str] | None, reading("Use a column that looks like an identifier. Repeatable.", "COLUMN")
]
Text = Annotated[list[str] | None, reading("Read this column as categories. Repeatable.", "COLUMN")]
