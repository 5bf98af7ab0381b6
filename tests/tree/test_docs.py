"""The examples in the pages on trees, objectives and the command line run as shown."""

import re
import shlex

import matplotlib
import pytest
from matplotlib import pyplot
from typer.main import get_command
from typer.testing import CliRunner

from gpuodt.cli.app import app
from tests import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("onnxruntime")
    matplotlib.use("agg")
    exec("\n".join(blocks("trees.md", "python")), {})
    pyplot.close("all")
    printed = [line.rstrip() for line in capsys.readouterr().out.splitlines() if line]
    assert printed == "".join(blocks("trees.md", "text")).splitlines()
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize("page", ["objectives.md", "own-objective.md", "forests.md"])
def test_examples_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    assert capsys.readouterr().out.split() == "".join(blocks(page, "text")).split()


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec("\n".join(blocks("tutorial.md", "python")), names := {})
    pyplot.close("all")
    assert capsys.readouterr().out.split() == "".join(blocks("tutorial.md", "text")).split()
    pytest.importorskip("duckdb")
    names["X"].assign(defaulted=names["y"])[:400].to_csv("loans.csv", index=False)
    fit, show = (shlex.split(line)[1:] for line in blocks("tutorial.md", "console")[0].splitlines())
    assert "Monotone:" in CliRunner().invoke(app, [*fit, "--depth", "1"]).stdout
    assert CliRunner().invoke(app, show).stdout.startswith("CASE")


def test_shell_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("cli.md", "sh")).splitlines():
        assert CliRunner().invoke(app, shlex.split(line)[1:]).exit_code == 0
    assert (tmp_path / "tree.png").exists()


def test_every_option_is_documented():
    commands = get_command(app).commands.values()
    spellings = [
        {name for name in option.opts + option.secondary_opts if name.startswith("--")}
        for each in commands
        for option in each.params
    ]
    own, linked = (
        set(re.findall(r"--[a-z][a-z-]+", (DOCS / page).read_text(encoding="utf-8")))
        for page in ("cli.md", "linked-clustering.md")
    )
    assert [names for names in spellings if names and not names & (own | linked)] == []
    assert own <= {"--help"}.union(*spellings)
