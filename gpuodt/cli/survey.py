"""What `gpuodt alternatives` prints about a set of good trees."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from gpuodt.cli.printing import aligned, labelled
from gpuodt.tree.wording import percent, shown

_MOST_BANDS = 12
_BAR = 40  # characters


def survey(every: Any, kept: Any, avoided: Sequence[str], n_shown: int) -> dict[str, Any]:
    """`kept` are the trees among `every` that test none of the `avoided` columns."""
    if not every.count or every.within is None:
        raise ValueError(
            "The search stopped before it had a whole set of trees. Raise --time-limit or "
            "--memory-limit, or lower --depth or --max-thresholds."
        )
    best = every[0].result_
    return {
        "count": kept.count,
        "best_objective": best.objective,
        "within": every.within,
        "cut_short": every.cut_short,
        "scope": best.scope,
        "without": list(avoided),
        "count_with_any_column": every.count,
        "histogram": list(kept.histogram.items()),
        "sizes": list(kept.sizes.items()),
        "column_counts": kept.column_counts,
        "needed_columns": list(kept.needed_columns) if kept.count else [],
        "trees": [
            {"objective": each.result_.objective, "text": each.export_text()}
            for each in islice(kept, n_shown)
        ],
    }


def in_words(found: dict[str, Any]) -> str:
    count, best = found["count"], found["best_objective"]
    margin = f"within {found['within']:,.10g} of the best objective, {best:,.10g}"
    if found["cut_short"]:
        margin += ", which is as far as the search came"
    lines = [("Trees", f"{found['count_with_any_column']:,} {margin}")]
    if found["without"]:
        lines.append(("Without", f"{', '.join(map(shown, found['without']))}: {count:,} of them"))
    if count:
        needed = ", ".join(map(shown, found["needed_columns"]))
        lines.append(("Needed", f"every one tests {needed}" if needed else "no column is in all"))
    parts = [labelled([*lines, ("Scope", found["scope"])])]
    if count:
        parts.append(_bars("objective", _bands(found["histogram"])))
        parts.append(_bars("leaves", [(str(size), trees) for size, trees in found["sizes"]]))
    if used := {name: trees for name, trees in found["column_counts"].items() if trees}:
        rows = ([f"{trees:,}", _share(trees, count), shown(name)] for name, trees in used.items())
        parts.append(aligned(["trees", "share", "column"], rows))
    for rank, tree in enumerate(found["trees"], 1):
        parts.append(
            f"Tree {rank:,}, objective {tree['objective']:,.10g}:\n{tree['text'].rstrip()}"
        )
    return "\n\n".join(parts)


def _share(part: int, whole: int) -> str:
    """Among enough trees, a float no longer tells all but one from all."""
    return percent(part / whole if part == whole else min(part / whole, 1 - 1e-10))


def _bands(histogram: Sequence[tuple[float, int]]) -> list[tuple[str, int]]:
    """Each objective by itself, or if there are many, bands of one width."""
    if len(histogram) <= _MOST_BANDS:
        return [(f"{value:,.10g}", trees) for value, trees in histogram]
    low, high = histogram[0][0], histogram[-1][0]
    width = (high - low) / _MOST_BANDS
    if all(value % 1 == 0 for value, _ in histogram):
        width = width // 1 + 1  # so that all bands hold equally many whole numbers
    bands: dict[int, list[tuple[float, int]]] = {}
    for value, trees in histogram:
        bands.setdefault(min(int((value - low) / width), _MOST_BANDS - 1), []).append(
            (value, trees)
        )
    return [
        (
            " to ".join(dict.fromkeys(f"{band[end][0]:,.8g}" for end in (0, -1))),
            sum(trees for _, trees in band),
        )
        for band in bands.values()
    ]


def _bars(name: str, counts: Sequence[tuple[str, int]]) -> str:
    most = max(trees for _, trees in counts)
    rows = ([key, f"{trees:,}", "#" * -(-_BAR * trees // most)] for key, trees in counts)
    return aligned([name, "trees", ""], rows)
