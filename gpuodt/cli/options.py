"""The options that say how a table is written."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpuodt.data import notation

FORMATS = "CSV or other text (also .gz), ARFF, Parquet or xlsx."

Model = Annotated[Path, typer.Argument(help="A file from `gpuodt fit --out`.")]
Label = Annotated[
    str | None,
    typer.Option(
        help="The class whose probability matters: the fit's, or the last.", metavar="CLASS"
    ),
]


def reading(help: str, metavar: str | None = None, *flags: str, **more: Any) -> Any:
    panel = "Reading the table"
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=panel, **more)


@dataclass(frozen=True)
class Layout:
    """Where the cells are in a file."""

    header: Annotated[
        bool | None,
        reading("Without one, columns are named 1, 2 and so on.", None, "--header/--no-header"),
    ] = None
    delimiter: Annotated[
        str | None, reading("Between fields, if it is not found by itself; \\t is a tab.", "CHAR")
    ] = None
    encoding: Annotated[str, reading("Of a text file, such as cp1252 or utf-16.", "NAME")] = "utf-8"
    skip: Annotated[int, reading("Lines to leave out above the header.", "N", min=0)] = 0
    sheet: Annotated[
        str | None,
        reading("Of a workbook; by default the first with the columns asked for.", "NAME"),
    ] = None


@dataclass(frozen=True)
class Notation(notation.Notation):
    """How the options say that values are spelt."""

    decimal: Annotated[
        Literal[".", ","] | None, reading("The decimal mark, if the values leave it open.")
    ] = None
    thousands: Annotated[
        str | None, reading("The mark between groups of three digits.", "CHAR")
    ] = None
    date_formats: Annotated[
        Sequence[str],
        reading("How dates are written, such as %d/%m/%Y. Repeatable.", "FORMAT", "--date-format"),
    ] = ()
    missing: Annotated[Sequence[str], reading("Text that means no value. Repeatable.", "TEXT")] = ()

    def __post_init__(self) -> None:
        if self.thousands is not None and self.thousands not in (",", ".", " ", "'"):
            raise typer.BadParameter("--thousands takes a comma, point, space or apostrophe.")
        if self.thousands == self.point:
            raise typer.BadParameter("--decimal and --thousands must differ.")
        for each in self.date_formats:
            try:
                time.strptime(time.strftime(each, time.gmtime(0)), each)
            except (ValueError, re.error):
                raise typer.BadParameter(
                    f"--date-format {each!r} is not a strptime format."
                ) from None
