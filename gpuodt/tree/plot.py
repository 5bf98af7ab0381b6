"""Draw the tree with matplotlib.

The root is on the left and the leaves are stacked downwards. Text runs sideways, so a level then
costs one box's width however many nodes it has. All lengths are in inches, with y growing down.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gpuodt.tree.captions import Caption, captions
from gpuodt.tree.palette import class_colours, tint
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import wrapped

_MAX_ENDS, _MAX_LEVELS = 256, 40
_LINE_CHARACTERS, _MAX_LINES = 28, 6
_POINTS, _SMALL_POINTS = 9.0, 7.5
_LINE, _BAR, _PAD = 0.155, 0.07, 0.06
_ROW_SPACE, _LEVEL_SPACE, _MARGIN = 0.09, 0.5, 0.12
_INK, _FAINT = "#1a1a1a", "#666666"


@dataclass
class _Box:
    caption: Caption
    lines: list[str]
    x: float = 0.0  # left
    y: float = 0.0  # middle
    width: float = 0.0

    @property
    def details(self) -> list[str]:
        return self.caption.detail.split("; ")

    @property
    def height(self) -> float:
        return (len(self.lines) + len(self.details)) * _LINE + _BAR + 2 * _PAD


def plot(
    tree: Tree,
    ax: Axes | None = None,
    max_depth: int | None = None,
    figure: Figure | None = None,
    footnote: str = "",
) -> Axes:
    """Draw on `ax`, scaled to fit it; or else size `figure`, by default a new one, to the tree."""
    boxes = {each.visit.node: _Box(each, _lines(each.title)) for each in captions(tree, max_depth)}
    width, height = _arrange(tree, boxes)
    names, shares, tints = tree.outcome.shading()
    legend, legend_width, legend_height = _arrange_legend(names, width)
    width, top = max(width, legend_width), -legend_height
    if footnote:
        width, height = max(width, 1.04 * _width(footnote, _SMALL_POINTS)), height + _LINE
    size = (width + 2 * _MARGIN, height - top + 2 * _MARGIN)
    if ax is None:
        if figure is None:
            from matplotlib import pyplot

            figure = pyplot.figure()
        figure.set_size_inches(size)
        ax = figure.add_axes((0, 0, 1, 1))
    ax.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, top - _MARGIN))
    ax.set_axis_off()
    room = ax.get_window_extent()
    pen = _Pen(ax, min(room.width / size[0], room.height / size[1]) / ax.figure.dpi)

    colours = class_colours(len(names))
    for (x, y, name), colour in zip(legend, colours, strict=True):
        pen.rectangle(x, top + y + 0.02, 0.11, 0.11, colour)
        pen.write(x + 0.16, top + y + _LINE / 2, name, _POINTS)
    for node, box in boxes.items():
        _draw_box(pen, box, shares[node], colours, tints[node])
        if node:
            _draw_branch(pen, boxes[box.caption.visit.parent], box)
    if footnote:
        pen.write(0, height - _LINE / 2, footnote, _SMALL_POINTS, _FAINT)
    pen.finish()
    return ax


def _lines(title: str) -> list[str]:
    lines = wrapped(title, _LINE_CHARACTERS)
    # The end of a question holds its threshold, so the middle is what gives way.
    return lines if len(lines) <= _MAX_LINES else [*lines[: _MAX_LINES - 2], "…", lines[-1]]


@cache
def _font(points: float, bold: bool) -> FontProperties:
    return FontProperties(family="sans-serif", size=points, weight="bold" if bold else "normal")


def _width(text: str, points: float, bold: bool = False) -> float:
    return text_to_path.get_text_width_height_descent(text, _font(points, bold), False)[0] / 72


def _arrange(tree: Tree, boxes: dict[int, _Box]) -> tuple[float, float]:
    """Place the boxes, which come depth first. Returns the width and height of the whole."""
    n_ends = (len(boxes) + 1) // 2
    n_levels = max(box.caption.visit.depth for box in boxes.values()) + 1
    if n_ends > _MAX_ENDS or n_levels > _MAX_LEVELS:
        raise ValueError(
            f"A picture holds {_MAX_ENDS} leaves and {_MAX_LEVELS} levels, and this one would "
            f"have {n_ends:,} and {n_levels:,}. Draw the top of the tree with plot(max_depth=6), "
            "or with `gpuodt show --depth 6 --plot`."
        )
    widths = np.zeros(n_levels)
    for box in boxes.values():
        visit, _, _, is_leaf = box.caption
        title = max(_width(line, _POINTS, is_leaf) for line in box.lines)
        detail = max(_width(line, _SMALL_POINTS) for line in box.details)
        needed = 1.04 * max(title, detail) + 2 * _PAD
        widths[visit.depth] = max(widths[visit.depth], needed)
    lefts = np.cumsum(widths + _LEVEL_SPACE) - widths - _LEVEL_SPACE

    # Each subtree gets a band of its own, as high as its children's bands or its root's box.
    below = {
        node: [child for child in tree.children[node, ::-1].tolist() if child in boxes]
        for node in boxes
    }
    bands: dict[int, float] = {}
    for node in reversed(boxes):
        bands[node] = max(boxes[node].height + _ROW_SPACE, sum(bands[each] for each in below[node]))
    tops = {0: 0.0}
    for node in boxes:
        top = tops[node] + (bands[node] - sum(bands[each] for each in below[node])) / 2
        for child in below[node]:
            tops[child] = top
            top += bands[child]
    for node, box in reversed(boxes.items()):
        depth, reach = box.caption.visit.depth, (box.height + _ROW_SPACE) / 2
        wanted = sum(boxes[child].y for child in below[node]) / 2
        box.y = min(max(wanted, tops[node] + reach), tops[node] + bands[node] - reach)
        box.x, box.width = lefts[depth], widths[depth]
    return lefts[-1] + widths[-1], bands[0]


def _arrange_legend(
    names: list[str], room: float
) -> tuple[list[tuple[float, float, str]], float, float]:
    """Flow the names into lines. Returns their places, and the width and height taken."""
    places = []
    x = y = widest = 0.0
    for name in names:
        if len(name) > 2 * _LINE_CHARACTERS:
            name = f"{name[:_LINE_CHARACTERS]}…{name[-_LINE_CHARACTERS:]}"
        length = 1.04 * _width(name, _POINTS) + 0.16
        if x and x + length > max(room, 4.0):
            x, y = 0.0, y + 1.2 * _LINE
        places.append((x, y, name))
        widest = max(widest, x + length)
        x += length + 0.18
    return places, widest, y + _LINE + _ROW_SPACE


class _Pen:
    """Gathers the shapes into two collections, as an artist for each would be slow."""

    def __init__(self, ax: Axes, scale: float) -> None:
        self.ax, self.scale = ax, scale
        self.shapes: list[list[tuple[float, float]]] = []
        self.fills: list[str] = []
        self.strokes: list[list[tuple[float, float]]] = []

    def rectangle(
        self, x: float, y: float, width: float, height: float, fill: str, outline: bool = False
    ) -> None:
        corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]
        self.shapes.append(corners)
        self.fills.append(fill)
        if outline:
            self.strokes.append(corners)

    def write(
        self, x: float, y: float, text: str, points: float, colour: str = _INK, bold: bool = False
    ) -> None:
        font = _font(points * self.scale, bold)
        baseline = y + 0.35 * points / 72
        self.ax.text(x, baseline, text, font=font, color=colour, parse_math=False, usetex=False)

    def finish(self) -> None:
        self.ax.add_collection(PolyCollection(self.shapes, facecolors=self.fills, linewidths=0))
        self.ax.add_collection(
            LineCollection(self.strokes, colors="#999999", linewidths=0.7 * self.scale)
        )


def _draw_box(pen: _Pen, box: _Box, shares: np.ndarray, colours: list[str], own: int) -> None:
    is_leaf, top = box.caption.is_leaf, box.y - box.height / 2
    fill = tint(colours, own) + "26" if is_leaf else "#ffffff"
    pen.rectangle(box.x, top, box.width, box.height, fill, outline=True)
    y = top + _PAD + _LINE / 2
    for line in box.lines:
        pen.write(box.x + _PAD, y, line, _POINTS, bold=is_leaf)
        y += _LINE
    for line in box.details:
        pen.write(box.x + _PAD, y, line, _SMALL_POINTS, _FAINT)
        y += _LINE
    x = box.x
    for length, colour in zip(shares * box.width, colours, strict=True):
        if length:
            pen.rectangle(x, top + box.height - _BAR, length, _BAR, colour)
        x += length


def _draw_branch(pen: _Pen, parent: _Box, child: _Box) -> None:
    start = parent.x + parent.width
    bend = start + 0.3 * _LEVEL_SPACE
    pen.strokes.append([(start, parent.y), (bend, parent.y), (bend, child.y), (child.x, child.y)])
    answer = "yes" if child.caption.visit.answer else "no"
    pen.write(bend + 0.07, child.y - 0.08, answer, _SMALL_POINTS, _FAINT)
