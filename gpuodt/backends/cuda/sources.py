"""Finds the CUDA sources, in a wheel or in a checkout."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

OPTIONS = ("-std=c++17",)


def folder() -> Path:
    package = Path(__file__).resolve().parents[2]
    return package / "_cuda" if (package / "_cuda").is_dir() else package.parent / "kernels"


def read(file: str, root: Path | None = None) -> str:
    """A source with its headers written out, since CuPy's cache key leaves included files out."""
    root = root or folder()
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (root / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"$', lambda found: expand(found[1]), text, flags=re.M)

    return expand(file)


@cache
def declarations() -> dict[str, str]:
    """Each file without comments or directives, and with its families of kernels written out."""
    code = {
        path.name: re.sub(r"//.*|\\\n", "", path.read_text(encoding="utf-8"))
        for path in sorted(folder().glob("*.cu*"))
    }
    family = r"^#define (\w+_KERNELS?|FOR_EACH_\w+)\((.*?)\)(.*)"
    macros = {found[1]: found for found in re.finditer(family, "".join(code.values()), re.M)}

    def expand(text: str) -> str:
        return re.sub(rf"\b({'|'.join(macros)})\((.*?)\)", expand_call, text)

    def expand_call(call: re.Match[str]) -> str:
        _, parameters, body = macros[call[1]].groups()
        given = dict(zip(parameters.split(", "), call[2].split(", "), strict=True))
        return expand(
            re.sub(r"\w+", lambda word: given.get(word[0], word[0]), body).replace("##", "")
        )

    return {file: expand(re.sub(r"^#.*", "", text, flags=re.M)) for file, text in code.items()}
