"""The subtree search's table of nodes. A hash finds an entry, and its whole key is then checked.

Threads share it. A key never changes once its slot is filled, and the rest of an entry is read and
written under a lock of its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from gpuodt.backends.cpu.deep.atomics import read, replace, write
from gpuodt.backends.cpu.deep.state import HEAD, KEY, LOCKED, LOWER, NEXT_ENTRY, OWN_END, Store
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner

_MIXER = 0x1E3779B97F4A7C15
_CLAIMED = 64  # entries that a thread takes at a time, unless the table is small


class Table(NamedTuple):
    """One thread's pointers into a `Store`."""

    entries: Any
    capacity: int
    width: int
    slots: Any
    n_slots: int
    n_claimed: Any
    counters: Any  # the thread's own


@inline
def table_of(store: Store, counters: Any) -> Table:
    entries, slots, n_claimed = store
    capacity, width = entries.shape
    return Table(
        pointer(entries), capacity, width, pointer(slots), len(slots), pointer(n_claimed), counters
    )


@inline
def has_room(table: Table) -> bool:
    """Whether this thread has an entry to give to the next key."""
    counters = table.counters
    while counters[NEXT_ENTRY] == counters[OWN_END]:
        first = read(table.n_claimed)
        end = min(first + min(_CLAIMED, 1 + table.capacity // _CLAIMED), table.capacity)
        if first == end:
            return False
        if replace(table.n_claimed, first, end):
            counters[NEXT_ENTRY], counters[OWN_END] = first, end
    return True


@inner
def find(table: Table, key: Any, adds: bool) -> int:
    """The number of the key's entry. A key with none gets one if it `adds`, and -1 if not."""
    no_unrolling()
    tag, n_words = 0, table.width - KEY
    for at in range(n_words):
        tag = (tag ^ key[at]) * _MIXER
        tag ^= tag >> 29
    tag = tag * _MIXER >> 32
    slot = tag & (table.n_slots - 1)
    while True:
        filled = read(offset(table.slots, slot))
        if not filled:
            if not adds:
                return -1
            number = table.counters[NEXT_ENTRY]
            new = offset(table.entries, number * table.width)
            new[LOWER] = new[HEAD] = 0
            for at in range(n_words):
                new[KEY + at] = key[at]
            if replace(offset(table.slots, slot), 0, tag << 32 | number + 1):
                table.counters[NEXT_ENTRY] += 1
                return int(number)
            continue  # another thread has filled the slot, perhaps with this key
        if filled >> 32 == tag:
            number, at = (filled & 0xFFFFFFFF) - 1, 0
            while at < n_words and table.entries[number * table.width + KEY + at] == key[at]:
                at += 1
            if at == n_words:
                return int(number)
        slot = (slot + 1) & (table.n_slots - 1)


@inline
def lock(known: Any) -> int:
    """Wait for an entry, and return its HEAD."""
    while True:
        head = read(offset(known, HEAD))
        if not head & LOCKED and replace(offset(known, HEAD), head, head | LOCKED):
            return int(head)


@inline
def unlock(known: Any, head: int) -> None:
    write(offset(known, HEAD), head)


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
