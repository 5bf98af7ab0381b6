"""The packages of the `solvers` extra work side by side."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from gpuodt.methods import extras

MODULES = ["highspy", "ortools.sat.python.cp_model"]


@pytest.mark.skipif(not (find_spec("highspy") and find_spec("ortools")), reason="needs both")
@pytest.mark.parametrize("order", [MODULES, MODULES[::-1]])
def test_the_solvers_import_in_either_order(order):
    done = subprocess.run([sys.executable, "-c", f"import {', '.join(order)}"], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_clash_is_named(monkeypatch):
    def clash(_):
        raise ImportError("_core.so: undefined symbol: _ZN5Highs13releaseMemoryEv")

    monkeypatch.setattr(extras, "import_module", clash)
    with pytest.raises(ImportError, match=r"highspy 1\.15 and OR-Tools.*gpuodt\[solvers\]"):
        extras.solver_module("highspy", "A forest")
