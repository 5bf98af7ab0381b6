"""Which of a file's columns a tree may ask about."""

from __future__ import annotations

import shlex
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from gpuodt.data.identifiers import IdentifierWarning, identifies, is_named_as_identifier

if TYPE_CHECKING:
    from gpuodt.cli.tables import ParquetTable, TextTable


class Choices(NamedTuple):
    """The columns that the options of these names list."""

    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    text: Sequence[str] = ()


def read_features(
    table: ParquetTable | TextTable,
    path: Path,
    choices: Choices,
    taken: Collection[str],
    purpose: str = "to learn from",
) -> pd.DataFrame:
    """All columns but those `taken` for another part, ignored ones and identifiers."""
    ignored, kept, as_text = (set(map(table.find, names)) for names in choices)
    if both := sorted(ignored & kept):
        raise ValueError(f"Column {both[0]!r} is named in both --ignore and --keep.")
    features, identifiers = {}, {}
    for at, name in enumerate(table.names):
        if name in taken or name in ignored:
            continue
        if name in as_text:
            features[name] = table.text(name)
            continue
        is_suspect = name not in kept
        features[name], series = table.feature(name, is_suspect and is_named_as_identifier(name))
        if is_suspect and (reason := identifies(series, name, at == 0)):
            identifiers[name] = reason
    if not features:
        raise ValueError(f"{'--ignore leaves' if ignored else f'{path} has'} no column {purpose}.")

    for name, reason in identifiers.items():
        fate = f"is left out. Pass --keep {shlex.quote(name)} to use it"
        if len(identifiers) == len(features):
            fate = "is used only because there is no other column"
        warnings.warn(
            f"Column {name!r} looks like an identifier ({reason}), and {fate}.", stacklevel=1
        )
    if len(identifiers) < len(features):
        features = {name: each for name, each in features.items() if name not in identifiers}
    # The estimator is not to say it again, or of a column that was asked for. The filter lasts
    # until `plain_messages` ends.
    warnings.simplefilter("ignore", IdentifierWarning)
    return pd.DataFrame(features, copy=False)
