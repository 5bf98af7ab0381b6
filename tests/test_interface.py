"""The public names, signatures and flags. A line of the record may be added, but never changed.

python -m tests.test_interface > tests/fixtures/interface.txt
"""

import inspect
from importlib import import_module

import pytest
import typer

import gpuodt
from gpuodt.cli.app import app
from gpuodt.estimators.frontier import SizeFrontier
from gpuodt.estimators.sets.tree_sets import BestTrees, Front
from gpuodt.search.result import Result
from tests import FIXTURES

MODULES = ["gpuodt", "gpuodt.constraints", "gpuodt.objectives", "gpuodt.datasets"]


def parameters(name, function):
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {at}"
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.name != "self":
            yield f"{name}: {each.name}{default}, {place}"


def described(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
        yield from parameters(name, value)
        # An estimator's class also holds the defaults of its parameters, which are listed above.
        defaults = value().get_params() if hasattr(value, "get_params") else {}
        for owner in value.__mro__:
            for key in vars(owner) if owner.__module__.startswith("gpuodt") else ():
                if not key.startswith("_") and not key.endswith("_request") and key not in defaults:
                    yield from described(f"{name}.{key}", inspect.getattr_static(value, key))


def interface():
    lines = []
    for module in map(import_module, MODULES):
        for name in module.__all__:
            lines += described(f"{module.__name__}.{name}", getattr(module, name))
    for returned in (Result, SizeFrontier, BestTrees, Front):
        found = described(returned.__name__, returned)
        lines += [line for line in found if not line.startswith(f"{returned.__name__}:")]
    for name, command in typer.main.get_command(app).commands.items():
        lines += [f"gpuodt {name} {flag}" for each in command.params for flag in each.opts]
    return sorted(set(lines))


def test_the_interface_is_as_recorded():
    recorded = set((FIXTURES / "interface.txt").read_text(encoding="utf-8").splitlines())
    assert recorded - set(interface()) == set(), "programs that use these would break"
    assert set(interface()) - recorded == set(), "record these, as this module's docstring says"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("model-*.json")), ids=lambda path: path.stem)
def test_every_saved_model_opens_and_saves_again(path, tmp_path):
    model = gpuodt.load(path)
    model.save(tmp_path / "again.json")
    again = gpuodt.load(tmp_path / "again.json")
    assert (again.export_text(), again.result_) == (model.export_text(), model.result_)


if __name__ == "__main__":
    print(*interface(), sep="\n")
