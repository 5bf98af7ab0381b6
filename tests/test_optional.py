"""Missing packages skip the tests that need them, and excuse no other failure."""

import os
import re
import subprocess
import sys

import pytest

from tests import ROOT

FILES = {
    "conftest.py": """
from tests.support import optional
optional.PACKAGES = ["absent_package", "json"]
pytest_configure = optional.register
""",
    "test_file.py": "import absent_package.part",
    "test_each.py": """
import subprocess, sys

def quietly(module):
    code = "try: import absent_package\\nexcept ImportError: pass"
    exec(code, {"__name__": module})

def test_import():
    import absent_package

def test_in_another_process():
    subprocess.run([sys.executable, "-c", "import absent_package"], check=True)

def test_handled_by_gpuodt():
    quietly("gpuodt.cli")
    assert False

def test_done_without():
    quietly("gpuodt.cli")

def test_probed_by_a_library():
    quietly("pandas")
    assert False

def test_misspelt():
    import absent_pakage
""",
}


@pytest.mark.parametrize(
    ("ci", "counts"),
    [("", "2 failed, 1 passed, 4 skipped"), ("true", "5 failed, 1 passed, 1 error")],
)
def test_what_is_skipped(tmp_path, ci, counts):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    root = str(ROOT)
    environment = os.environ | {"CI": ci, "PYTHONPATH": root, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    line = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    output = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert re.search(f"^{counts} in", output.stdout, re.M), output.stdout
