"""Class counts or sums by column, and distinct columns, within many covers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.protocol import Survey


class _Batch(NamedTuple):
    covers: int
    nbytes: int


def survey(resident: Resident, itemsets: NDArray[np.int32], columns: int) -> Survey:
    """Survey the first `columns` columns. The last of them is not judged for being distinct."""
    data, tuning, channels = resident.data, resident.tuning, resident.planner.survey_channels
    counts = np.empty((len(itemsets), columns, channels), resident.count_type)
    distinct = np.empty((len(itemsets), columns - 1), np.bool_)
    each = 8 * data.words + 4 * itemsets.shape[1] + columns * (4 * data.classes + 9)
    if resident.count_type is not np.int32:  # sums have a buffer of their own
        each += columns * channels * counts.itemsize
    seconds = resident.planner.survey_seconds(columns, itemsets.shape[1])
    done = 0

    def plan(budget: int) -> _Batch:
        most = min(budget // each, int(tuning.launch_seconds / seconds), len(itemsets) - done)
        return _Batch(max(most, 1), max(most, 1) * each)

    def work(batch: _Batch, lane: Lane) -> None:
        part = slice(done, done + batch.covers)
        covers = data, resident.covers(lane, itemsets[part]), batch.covers, columns
        cells = batch.covers * columns
        hashes = lane.zeros(cells * (4 * data.classes + 9))
        rows = hashes.after(8 * cells)
        marks = rows.after(4 * cells * data.classes)
        slices = ceil_div(data.words, tuning.slice_words)
        grid = blocks("count_columns", 32 * cells), slices, 1
        lane.launch("count_columns", grid, *covers, tuning.slice_words, rows, hashes)
        found = resident.add_up(lane, *covers[1:], rows)
        if columns > 1:
            grid = blocks("mark_distinct", 32 * distinct[part].size), 1, 1
            lane.launch("mark_distinct", grid, *covers, hashes, marks)
        if found is rows:
            lane.download(rows, counts[part], distinct[part])
        else:
            lane.download(found, counts[part])
            lane.download(marks, distinct[part])

    while done < len(itemsets):
        done += resident.run(plan, work, urgent=True).covers
    return Survey(counts, distinct)
