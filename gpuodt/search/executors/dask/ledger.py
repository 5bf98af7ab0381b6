"""Finds the cache entries below a node, so that all paths to a cover share one answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuodt.search.budget import Memory
from gpuodt.search.cache import Cache, Entries

MOST_SENT = 16_384  # entries, to a task or from it
_SHARE = 16  # it takes at most one part in this many of the memory limit


class Ledger:
    """The newest keys, which have one size, as columns of bytes."""

    def __init__(self, cache: Cache, memory: Memory) -> None:
        self._cache, self._memory = cache, memory
        self._keys = np.zeros((0, 0), np.uint8)  # [byte, key], a ring once it is full
        self._count = 0

    def add(self, keys: Sequence[bytes]) -> None:
        if not keys:
            return
        size, room = len(keys[0]), self._keys.shape[1]
        most = max(1, min(self._memory.limit // (_SHARE * size), 1 << 20))
        keys = keys[-most:]
        if room < min(self._count + len(keys), most):
            more = min(2 * (self._count + len(keys)), most) - room
            self._keys = np.pad(self._keys, ((0, size - len(self._keys)), (0, more)))
            self._memory.hold(more * size)
        places = (self._count + np.arange(len(keys))) % self._keys.shape[1]
        self._keys[:, places] = np.frombuffer(b"".join(keys), np.uint8).reshape(-1, size).T
        self._count += len(keys)

    def with_marks(self, marks: list[int]) -> Entries:
        """The cached entries whose keys have these bits set."""
        inside = np.ones(min(self._count, self._keys.shape[1]), np.bool_)
        for byte, bit in (divmod(mark, 8) for mark in marks if self._count):
            inside &= self._keys[byte, : len(inside)] & (128 >> bit) > 0
        keys = dict.fromkeys(map(bytes, self._keys[:, np.flatnonzero(inside)[-MOST_SENT:]].T))
        return [(key, self._cache.entries[key]) for key in keys if key in self._cache.entries]
