"""Searches the plane of two objectives by linear blends of them.

Each blend certifies a half-plane as explored. The caller says where a tree of use could still
lie, as the upper corners of boxes, and the search ends when each corner is in such a half-plane.
The best blend for a corner is the one along the edge below it, on the hull of the trees so far.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuodt.methods.queries.collectors import Staircase
from gpuodt.methods.queries.explorer import Explorer
from gpuodt.methods.queries.places import Marks
from gpuodt.methods.queries.trees import Keep
from gpuodt.methods.queries.windows import Window
from gpuodt.objectives.leaves import Reals

Blend = tuple[float, float]


class Boxes(NamedTuple):
    left: Reals
    x: Reals
    y: Reals

    def take(self, which: Marks) -> Boxes:
        return Boxes(self.left[which], self.x[which], self.y[which])


class Plane:
    def __init__(
        self,
        known: Staircase,
        explore: Callable[[Blend], Explorer],
        steepest: Blend = (1, 0),
        snap: Callable[[float], float] = float,
        window: Callable[[Any], Window] | None = None,
    ) -> None:
        """`snap` gives the slope that serves for an edge, and `window` the trees up to some x."""
        self._known, self._explore, self._steepest = known, explore, steepest
        self._snap, self._window = snap, window
        self._explorers: dict[Blend, Explorer] = {}

    def price(self, blend: Blend) -> None:
        """Find the best tree for a blend, unless that was done."""
        if blend not in self._explorers:
            self._explorers[blend] = self._explore(blend)
            values = blend[0] * self._known.x + blend[1] * self._known.y
            self._explorers[blend].price(lambda: math.inf, values.min(initial=math.inf))

    def cover(self, boxes: Callable[[], Boxes], keep: Keep | None) -> None:
        """Without `keep` nothing is listed, and only the hull's vertices in the boxes are met."""
        while len((unmet := self._unmet(boxes())).x):
            blends, bounds = self._edges()
            edge = bounds.searchsorted(unmet.x, side="right") - 1
            first = edge if keep else bounds.searchsorted(unmet.left, side="right") - 1
            each = np.arange(len(blends))[:, None]
            boxes_on = ((first <= each) & (each <= edge)).sum(axis=1)
            boxes_on *= [blend not in self._explorers for blend in blends]
            if boxes_on.any():
                self.price(blends[boxes_on.argmax()])
            elif keep is None:
                return
            else:
                # The lowest box first: the trees to list grow steeply in number with its height.
                weights = np.array(blends)[edge]
                levels = np.array([self._explorers[blends[at]].certified for at in edge])
                heights = weights[:, 0] * unmet.x + weights[:, 1] * unmet.y - levels
                at = edge[heights.argmin()]
                self._widen(blends[at], bounds[at], bounds[at + 1], boxes, keep)

    def floor(self, x: Reals) -> Reals:
        """No unmet tree with at most this x has a smaller y."""
        floor = np.full(len(x), -np.inf)
        for (on_x, on_y), explorer in self._explorers.items():
            room = explorer.certified - on_x * x
            floor = np.maximum(floor, room / on_y if on_y else np.where(room >= 0, np.inf, -np.inf))
        return floor

    def _widen(
        self, blend: Blend, low: float, high: float, boxes: Callable[[], Boxes], keep: Keep
    ) -> None:
        def own() -> Boxes:
            unmet = self._unmet(boxes())
            return unmet.take((low <= unmet.x) & (unmet.x < high))

        def need() -> float:
            _, x, y = own()
            return float((blend[0] * x + blend[1] * y).max(initial=-math.inf))

        def window() -> Window:
            assert self._window
            return self._window(float(own().x.max(initial=0.0)))

        self._explorers[blend].widen(need, keep, window if self._window else None)

    def _unmet(self, boxes: Boxes) -> Boxes:
        unmet = np.ones(len(boxes.x), np.bool_)
        widths: Any = self._window(boxes.x).most if self._window else boxes.x
        for (on_x, on_y), explorer in self._explorers.items():
            unmet &= on_x * boxes.x + on_y * boxes.y > explorer.certified_within(widths)
        return boxes.take(unmet)

    def _edges(self) -> tuple[list[Blend], Reals]:
        """The blends along the hull, and the values of x between which each is the best."""
        hull: list[tuple[float, float]] = []
        for x, y in zip(self._known.x.tolist(), self._known.y.tolist(), strict=True):
            while len(hull) > 1:
                (x0, y0), (x1, y1) = hull[-2:]
                if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                    break
                hull.pop()
            hull.append((x, y))
        slopes = [(self._snap((y0 - y1) / (x1 - x0)), 1.0) for (x0, y0), (x1, y1) in pairwise(hull)]
        blends = [*[self._steepest] * bool(hull), *slopes, (0.0, 1.0)]
        edges = zip(blends, [-np.inf, *(x for x, _ in hull)], strict=True)
        firsts = [next(alike) for _, alike in groupby(edges, key=lambda edge: edge[0])]
        return [blend for blend, _ in firsts], np.array([*(x for _, x in firsts), np.inf])
