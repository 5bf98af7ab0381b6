"""Reading the kernels' declarations. `test_compile.py` holds them to the compiler's own."""

import subprocess
import sys

import pytest

from gpuodt.backends.cuda.seam import NULL
from gpuodt.backends.cuda.signatures import KERNELS, Leaf, Rows, Table, encode, layout


def test_a_kernel_from_nested_macros():
    parameters = ("*", "Rows", "SumTable", "SumLower", "Leaf", "Scores")
    assert KERNELS["select_3_poisson"] == ("sum_select.cu", 128, parameters)
    assert layout("Leaf").names == ("unit", "first_input")
    assert layout("Leaf").itemsize == 16


def test_a_struct_serves_only_for_those_with_its_fields():
    table, leaf = Table(NULL, 0, 1, 8, 1), Leaf(1.0, 0)
    assert (
        encode("score_squared", (table, leaf, NULL), 0, {})[0].view(layout("Table"))["columns"] == 8
    )
    with pytest.raises(TypeError, match="takes a SumTable"):
        encode("score_squared", (Rows(1, 0, 0, 8), leaf, NULL), 0, {})


def test_looking_for_cupy_reads_no_source():
    code = "import gpuodt.backends.cuda as c; c.installed(); "
    code += "print(c.sources.declarations.cache_info())"
    assert "misses=0" in subprocess.check_output([sys.executable, "-c", code], text=True)
