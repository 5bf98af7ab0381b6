"""The `gpuodt` command. Each subcommand imports what is slow to load only when it runs."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys


def main() -> None:
    """Run the command line."""
    # Imports make a million objects that live until the end. Walking them again and again, and once
    # more at exit, would take a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from gpuodt.cli.app import app

    # Exports and predictions are piped into files, where the locale must not alter users' text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="gpuodt")
    except SystemExit as end:
        from gpuodt.backends import compiling

        if compiling.in_progress():  # after Ctrl-C: a normal exit would wait for the compiler
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(end.code if isinstance(end.code, int) else 1)
        raise
