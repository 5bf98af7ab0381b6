"""A picture of a set of trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from gpuodt.tree.palette import class_colours
from gpuodt.tree.wording import counted

_MOST_BINS, _MOST_COLUMNS, _LONGEST_NAME = 60, 25, 32


def plot(
    by_size: dict[tuple[float, int], int],
    column_counts: dict[str, int],
    cut_short: str | None,
    axes: Sequence[Axes] | None,
) -> NDArray[Any]:
    """`by_size` counts the trees of each objective and number of leaves."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")[1]
    if np.shape(axes) != (2,):  # type: ignore[arg-type]
        raise ValueError("plot needs two axes, such as those of plt.subplots(1, 2).")
    total = sum(by_size.values())
    _draw_sizes(axes[0], by_size)
    note = f", cut short by {cut_short}" if cut_short else ""
    axes[0].set_title(counted(total, "tree") + note)
    _draw_columns(axes[1], column_counts, total)
    return np.array(axes, object)


def _draw_sizes(ax: Axes, by_size: dict[tuple[float, int], int]) -> None:
    (values, leaves), counts = np.array(list(by_size)).T, list(map(float, by_size.values()))
    low, high = values.min(), values.max()
    step = max(np.diff(np.unique(values)).min(initial=np.inf), (high - low) / _MOST_BINS)
    step = step if step < np.inf else max(1.0, abs(low) / 100)
    x = low + step * (np.arange(round((high - low) / step) + 2) - 0.5)
    y = np.arange(leaves.min() - 0.5, leaves.max() + 1)
    grid = np.histogram2d(leaves, values, [y, x], weights=counts)[0]
    norm = LogNorm(1, max(grid.max(), 10))
    mesh = ax.pcolormesh(x, y, np.ma.masked_equal(grid, 0), norm=norm)
    ax.figure.colorbar(mesh, ax=ax, label="trees")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="training objective", ylabel="leaves")


def _draw_columns(ax: Axes, counts: dict[str, int], total: int) -> None:
    used = [(name, count) for name, count in counts.items() if count]
    shown, (some, every) = used[:_MOST_COLUMNS], class_colours(2)
    names = [name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME) for name, _ in shown]
    colours = [every if count == total else some for _, count in shown]
    bars = ax.barh(range(len(shown)), [count / total for _, count in shown], color=colours)
    notes = ["needed" if count == total else "" for _, count in shown]
    ax.bar_label(bars, notes, label_type="center", fontsize="small")
    ax.set_yticks(range(len(shown)), names, parse_math=False)
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    title = f"the {len(shown)} most used of {len(used)} columns" if shown != used else None
    ax.set(xlim=(0, 1), xlabel="trees that test the column", title=title)
