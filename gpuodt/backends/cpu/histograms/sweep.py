"""The kernel: for each pattern, count its axes' histogram, and select among its tuples."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.histograms.axes import Axes
from gpuodt.backends.cpu.histograms.counting import Box, add_line, begin_pass, drop_cells
from gpuodt.backends.cpu.histograms.lines import Counter
from gpuodt.backends.cpu.histograms.rows import Rows
from gpuodt.backends.cpu.histograms.selection import Selector, select_line
from gpuodt.backends.cpu.selection import Board
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inner


class Layout(NamedTuple):
    """A `Grid` for compiled code. The last nine are as in `Counter`."""

    axes: Axes
    offsets: Any
    depth: int
    min_leaf: int
    n_cells: int  # of the largest table
    n_groups: int
    n_values: int
    is_signed: bool
    stride: int
    n_open: int
    n_strands: int
    height: int
    n_packed: int
    cell_bytes: int


class Room(NamedTuple):
    """One thread's scratch space. `Counter`, `Selector` and `Board` say what each part holds."""

    keys: Any
    tags: Any
    fetched: Any
    ends: Any
    order: Any
    running: Any
    narrow: Any
    weights: Any
    wide: Any
    has_wide: Any
    sums: Any
    cells: Any  # for each answer to z, `Board.cells` and then `Board.totals`
    places: Any
    scores: Any
    numbers: Any  # int32: a `Box`, the three axes that the table of all rows has, and four tests


@inner
def _lay_box(box: Box, pattern: Any, depth: int, axes: Axes) -> int:
    """As `dense_axes` does. Returns the slot of the test whose axis goes a bin at a time, or -1."""
    no_unrolling()
    n_axes = 0
    for slot in range(4):
        box.axes[slot] = 0
    for slot in range(3, -1, -1):
        if pattern[slot] and (slot == 3 or pattern[slot] != pattern[slot + 1]):
            box.axes[3 - n_axes] = pattern[slot]
            n_axes += 1
    by_slabs = 4 - n_axes if n_axes == depth - 1 > 1 else -1
    if by_slabs > 0:
        box.axes[0], box.axes[by_slabs] = box.axes[by_slabs], 0
    for slot in range(4):
        axis = box.axes[slot]
        box.n_bins[slot] = axes.n_cells[axis]
        box.is_nested[slot] = axes.is_nested[axis]
    return by_slabs


@inner
def _next_tests(tests: Any, pattern: Any, starts: Any, is_first: bool) -> bool:
    """Step to the pattern's next z < a < b, if there is one."""
    no_unrolling()
    slot = 0 if is_first else 2
    tests[slot] = starts[pattern[0]] if is_first else tests[slot] + 1
    while slot >= 0:
        if tests[slot] >= starts[pattern[slot] + 1]:
            slot -= 1
            tests[max(slot, 0)] += 1
        elif slot == 2:
            return True
        else:
            slot += 1
            tests[slot] = max(starts[pattern[slot]], tests[slot - 1] + (pattern[slot] > 0))
    return False


@inner
def _pointers(axes: Axes) -> Axes:
    return Axes(
        pointer(axes.starts),
        pointer(axes.is_nested),
        pointer(axes.n_atoms),
        pointer(axes.atoms),
        pointer(axes.n_cells),
        pointer(axes.first_bins),
        pointer(axes.derived),
        pointer(axes.masks),
        pointer(axes.cells),
        pointer(axes.first_visits),
        pointer(axes.visits),
    )


@entry
def sweep(
    layout: Layout,
    rows: Rows,
    patterns: Any,
    room: Room,
    best: Any,
    stop: Any,
    counted: bool | None,
    scoring: Any,
) -> None:
    """Raise the scores in `best`. One of the last two arguments is None, as in `cpu/sweep.py`."""
    no_unrolling()
    stride, zero, axes = layout.stride, intp(0), _pointers(layout.axes)
    starts = axes.starts
    channels = layout.n_values * layout.n_groups
    size, sums, numbers = channels * stride, pointer(room.sums), pointer(room.numbers)
    counter = Counter(
        pointer(rows.records),
        pointer(rows.bins),
        rows.records.shape[0],
        rows.records.shape[1],
        layout.n_strands,
        layout.height,
        layout.n_packed,
        layout.cell_bytes,
        rows.bins.shape[1],
        len(layout.axes.is_nested),
        axes,
        layout.n_groups,
        layout.n_values,
        layout.is_signed,
        stride,
        size,
        layout.n_open,
        pointer(room.keys),
        pointer(room.tags),
        pointer(room.fetched),
        pointer(room.ends),
        pointer(room.order),
        pointer(room.running),
        pointer(room.narrow),
        pointer(room.weights),
        pointer(room.wide),
        pointer(room.has_wide),
        pointer(stop),
    )
    no, yes = pointer(room.cells), offset(pointer(room.cells), 4 * size)
    shape = zero + 1, stride, channels, layout.min_leaf, zero, pointer(best), numbers
    unused = offset(yes, 4 * size), zero > 0, numbers
    whole = layout.n_cells * size
    selector = Selector(
        (Board(*shape, no, *unused), Board(*shape, yes, *unused)),
        layout.offsets.shape[1],
        size,
        layout.is_signed,
        sums,
        whole,
        2 * whole,
        axes,
        pointer(layout.offsets),
        layout.depth,
        best.shape[2],
        pointer(best),
        pointer(room.places),
        pointer(room.scores),
    )
    box = Box(numbers, offset(numbers, 4), offset(numbers, 8))
    kept, tests = offset(numbers, 12), offset(numbers, 15)
    for at in range(patterns.shape[0]):
        pattern = offset(pointer(patterns), 4 * at)
        by_slabs = _lay_box(box, pattern, layout.depth, axes)
        n_lines = intp(box.n_bins[1] * box.n_bins[2])
        if kept[0] != box.axes[1] or kept[1] != box.axes[2] or kept[2] != box.axes[3]:
            slabs = box.axes[0], box.n_bins[0]
            box.axes[0], box.n_bins[0], kept[2] = 0, 1, 0
            begin_pass(counter, box, counted, scoring)
            for line in range(n_lines):
                add_line(counter, box, zero, line, offset(sums, whole), zero > 0, counted, scoring)
            if is_set(counter.stop):
                return
            box.axes[0], box.n_bins[0] = slabs
            kept[0], kept[1], kept[2] = box.axes[1], box.axes[2], box.axes[3]
        if by_slabs >= 0:
            begin_pass(counter, box, counted, scoring)

        # A line takes in the next slab just after its own tuples, while it is in the cache. They
        # read no earlier line, since the cells of all rows come last along each axis.
        # Atoms' cells are not in the order of their tests.
        added, is_first = zero, zero == 0
        has_atoms = axes.n_atoms[box.axes[1]] + axes.n_atoms[box.axes[2]] > 0
        first_visit = axes.first_visits[starts[box.axes[0]]]
        while _next_tests(tests, pattern, starts, is_first):
            is_first, due = False, zero
            if by_slabs >= 0:
                due = (axes.first_visits[tests[by_slabs] + 1] - first_visit) * n_lines
                if tests[by_slabs] + 1 < starts[pattern[by_slabs] + 1] and not has_atoms:
                    due += axes.cells[tests[1]] * box.n_bins[2] * (by_slabs < 1)
                    due += axes.cells[tests[2]] * (by_slabs < 2)
            while added < due:
                visit, line = axes.visits[first_visit + added // n_lines], added % n_lines
                add_line(counter, box, visit >> 1, line, sums, visit & 1 > 0, counted, scoring)
                added += 1
            if is_set(counter.stop):
                return
            select_line(selector, box, pattern, tests, counted, scoring)
        if by_slabs >= 0:
            drop_cells(counter, box, added, counted, scoring)
