"""The subcommands."""

from __future__ import annotations

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gpuodt.cli.alternatives import alternatives
from gpuodt.cli.cluster import cluster
from gpuodt.cli.fit import fit
from gpuodt.cli.predict import predict
from gpuodt.cli.score import score
from gpuodt.cli.show import show
from gpuodt.cli.validation import BARE

_NUMBER = re.compile(r"-?[\d.,]+\s?%?")


def _bare_flags(params: list[Any]) -> list[Any]:
    """A flag takes no value, but typer's help would print a type after it."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))


class _Fit(_Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """typer has no option whose value may be left out, so the default is written in."""
        filled = []
        for arg, following in zip(args, [*args[1:], ""], strict=False):
            is_bare = arg in BARE and not _NUMBER.fullmatch(following)
            filled += [arg, BARE[arg]] if is_bare else [arg]
        return super().parse_args(ctx, filled)


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=_Fit)(fit)
app.command(cls=_Command)(predict)
app.command(cls=_Command)(score)
app.command(cls=_Command)(show)
app.command(cls=_Command)(alternatives)
app.command(cls=_Command)(cluster)


@app.command("doctor", cls=_Command)
def _doctor() -> None:
    """Say which back ends work on this machine, and why the others do not."""
    from gpuodt.cli.doctor import doctor

    doctor()


def _print_version(asked: bool) -> None:
    if asked:
        from gpuodt import __version__

        print(f"gpuodt {__version__}")
        raise typer.Exit


@app.callback()
def _gpuodt(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Fit, apply and export provably optimal decision trees."""
