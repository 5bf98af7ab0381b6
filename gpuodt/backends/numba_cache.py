"""Numba's disk cache, such that a damaged file costs a compilation and nothing worse.

Numba trusts its files: one that is cut short raises at every later call, and one with a changed
byte is run as machine code. Here each ends in a checksum, which Numba's own reader ignores.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import IndexDataCacheFile
from numba.extending import is_jitted

from gpuodt.backends import compiling

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(kernel: Any) -> Any:
    """Keep a Numba function's machine code on disk, if that can be done, and time its compiles."""
    with suppress(RuntimeError, AttributeError):  # no folder is writable, or the JIT is off
        kernel.enable_caching()
        kernel._cache._cache_file.__class__ = _CheckedFiles
    return compiling.supervise(kernel) if is_jitted(kernel) else kernel


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: Any, data: Any) -> None:
        # Two processes that rebuild one index may give one data file to different signatures.
        with suppress(OSError):  # on a full disk, the kernel that is in memory still runs
            super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())


def _is_whole(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]
