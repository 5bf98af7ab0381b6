from functools import cache

import pytest
import typer.main
import typer.testing

_command_of = cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def _one_parser(monkeypatch):
    """typer's runner would build the parser and its converters again for every command."""
    monkeypatch.setattr(typer.testing, "_get_command", _command_of, raising=False)
