"""A test, or a whole file, that fails for want of a package that is not installed is skipped.

A machine with a GPU often has only the core packages. In CI nothing may be missing, so there
nothing is skipped.
"""

import os
import re
import sys
from importlib.util import find_spec

import pytest

PACKAGES = [
    "dask",
    "distributed",
    "duckdb",
    "highspy",
    "openpyxl",
    "ortools",
    "polars",
    "pyarrow",
    "pysat",
    "python_calamine",
]
_IMPORT_SYSTEM = ("importlib", "frozen_importlib")


def register(config):
    missing = {name for name in PACKAGES if name not in sys.modules and find_spec(name) is None}
    if missing and os.environ.get("CI", "").lower() != "true":
        config.pluginmanager.register(SkipMissing(missing))


class SkipMissing:
    """A pytest plugin, and the last of Python's finders: it sees the imports that will fail."""

    def __init__(self, missing):
        self._missing, self._wanted = missing, set()

    def find_spec(self, name, path=None, target=None):
        """Note our own imports, as the command line turns their errors into an exit status."""
        if name in self._missing:
            frame = sys._getframe(1)
            while frame.f_globals.get("__name__", "").lstrip("_").startswith(_IMPORT_SYSTEM):
                frame = frame.f_back
            # Libraries look for optional packages all the time, and do without them.
            if frame.f_globals.get("__name__", "").startswith("gpuodt."):
                self._wanted.add(name)

    def pytest_configure(self):
        sys.meta_path.append(self)

    def pytest_unconfigure(self):
        sys.meta_path.remove(self)

    def pytest_collectstart(self):
        self._wanted.clear()

    def pytest_runtest_logstart(self):
        self._wanted.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return self._excuse((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return self._excuse((yield))

    def _excuse(self, report):
        if report.failed:
            # The text also tells of imports that failed in a library or in another process.
            text = report.longreprtext + report.capstderr
            named = self._missing & set(re.findall(r"No module named \\?'(\w+)", text))
            if wanted := self._wanted | named:
                report.outcome = "skipped"
                report.longrepr = report.fspath, 1, f"needs {', '.join(sorted(wanted))}"
        return report
