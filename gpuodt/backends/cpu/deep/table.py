"""The subtree search's table of nodes. A hash finds an entry, and its whole key is then checked."""

from __future__ import annotations

from typing import Any

from gpuodt.backends.cpu.deep.state import KEY
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inner

_MIXER = 0x1E3779B97F4A7C15


@inner
def find(entries: Any, width: int, slots: Any, n_slots: int, key: Any, new: int) -> int:
    """The number of the key's entry. A key with none gets the number `new`, unless that is -1."""
    no_unrolling()
    tag = 0
    for at in range(width - KEY):
        tag = (tag ^ key[at]) * _MIXER
        tag ^= tag >> 29
    tag = tag * _MIXER >> 32
    slot = tag & (n_slots - 1)
    while slots[slot]:
        if slots[slot] >> 32 == tag:
            number, at = (slots[slot] & 0xFFFFFFFF) - 1, 0
            while at < width - KEY and entries[number * width + KEY + at] == key[at]:
                at += 1
            if at == width - KEY:
                return int(number)
        slot = (slot + 1) & (n_slots - 1)
    if new >= 0:
        slots[slot] = tag << 32 | new + 1
        for at in range(width - KEY):
            offset(entries, new * width + KEY)[at] = key[at]
    return new


@entry
def spread(old: Any, new: Any) -> None:
    """Enter the slots of a table into the zeroed slots of a larger one."""
    slots = pointer(new)
    for at in range(len(old)):
        filled = pointer(old)[at]
        if filled:
            slot = filled >> 32 & (len(new) - 1)
            while slots[slot]:
                slot = (slot + 1) & (len(new) - 1)
            slots[slot] = filled
