"""What the tree must satisfy: `--fair` and `--monotone`, as the estimators take them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from gpuodt.cli.fit_options import panel, share
from gpuodt.cli.names import find, listed
from gpuodt.data.notation import folded

if TYPE_CHECKING:
    import pandas as pd

_option = panel("Fairness and monotone columns")
_DIRECTIONS = dict.fromkeys(("up", "increasing", "+", "+1", "1"), 1)
_DIRECTIONS |= dict.fromkeys(("down", "decreasing", "-", "-1"), -1)

Fair = Annotated[
    Sequence[str],
    _option(
        "Compare this column's two groups, or one group with the rest. Repeatable.",
        "COLUMN[=GROUP]",
    ),
]
Fairness = Annotated[
    Literal["parity", "opportunity"],
    _option("Among all rows, or among those that truly have the --label."),
]


class Groups(NamedTuple):
    """Two parts of a table's rows. A row whose value is missing is in neither."""

    column: str
    first: Any  # the value that the first group has
    names: tuple[str, str | None]  # None for a group of several values


@dataclass(frozen=True)
class Demands:
    fair: Fair = ()
    fairness: Fairness = "parity"
    tolerance: Annotated[
        Any, _option("The most that the groups' shares of the --label may differ.", "SHARE", share)
    ] = "5%"
    monotone: Annotated[
        Sequence[str],
        _option(
            "The value, or the probability of the --label, only rises (up) or only falls (down) "
            "as this column grows. Repeatable.",
            "COLUMN=up|down",
        ),
    ] = ()

    def __post_init__(self) -> None:
        for each in self.monotone:
            name, _, direction = each.rpartition("=")
            if not name or folded(direction) not in _DIRECTIONS:
                raise typer.BadParameter(
                    f"--monotone takes COLUMN=up or COLUMN=down, not {each!r}."
                )

    def constraints(self, groups: Sequence[Groups], label: Any) -> list[Any]:
        from gpuodt.constraints import DemographicParity, EqualOpportunity

        kind = DemographicParity if self.fairness == "parity" else EqualOpportunity
        return [
            kind(each.column, self.tolerance, group=each.first, positive=label) for each in groups
        ]

    def directions(self, names: Sequence[str]) -> dict[str, int]:
        """1 or -1, by column."""
        found = {}
        for each in self.monotone:
            name, _, direction = each.rpartition("=")
            if (name := find(name, names)) in found:
                raise ValueError(f"--monotone names {name!r} twice.")
            found[name] = _DIRECTIONS[folded(direction)]
        return found


def column_and_group(text: str, names: Sequence[str]) -> tuple[str, str | None]:
    """Both a name and a value may hold "=", so the longest name that the table has is taken."""
    known = set(map(folded, names))
    ends = [at for at, each in enumerate(text + "=") if each == "="]
    end = max((at for at in ends if folded(text[:at]) in known), default=ends[0])
    return find(text[:end], names), text[end + 1 :] if end < len(text) else None


def read_groups(given: Sequence[str], X: pd.DataFrame) -> list[Groups]:
    from gpuodt.data.series import as_text

    found = []
    for text in given:
        name, group = column_and_group(text, list(X))
        values = {as_text(each): each for each in X[name].dropna().unique().tolist()}
        spelt = sorted(values)
        if len(spelt) < 2 or (group is None and len(spelt) > 2):
            advice = f" Name one, as in --fair {f'{name}={spelt[0]}'!r}." if spelt[1:] else ""
            raise ValueError(
                f"--fair compares two groups, but column {name!r} holds "
                f"{listed(spelt) or 'nothing'}.{advice}"
            )
        first = spelt[0] if group is None else find(group, spelt, "group")
        spelt.remove(first)
        found.append(Groups(name, values[first], (first, None if spelt[1:] else spelt[0])))
    return found
