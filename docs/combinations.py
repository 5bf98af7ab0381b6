"""Writes combinations.md from the capability table. Run: python docs/combinations.py"""

from pathlib import Path

from gpuodt.search.capabilities import Feature, Need, obstacle

PAGE = Path(__file__).with_suffix(".md")
COLUMNS = {
    "Every threshold": Feature.EVERY_THRESHOLD,
    "`checkpoint`": Feature.CHECKPOINT,
    "`client`": Feature.CLIENT,
    "CUDA": Feature.CUDA,
    "Similarity": Feature.SIMILARITY,
    "Relaxation": Feature.RELAXATION,
    "Subtree search": Feature.SUBTREE_SEARCH,
    "Lattice": Feature.LATTICE,
}
TEXT = """\
# What combines

Any two features work together, unless one lacks what the other needs. A fit then stops at once, and
its message gives the reason. Weights, `min_samples_leaf`, `max_leaf_nodes`, `split_penalty`,
`KAnonymity` and `ForbiddenColumns` combine with everything.

{table}

- Where *every threshold* says no, `max_thresholds=None` still offers them all up to 4,096 tests,
  and `"auto"` chooses cuts.
- `size_frontier`, `best_trees` and the fronts leave a `checkpoint` unused.
- A function of row positions takes no weights: it applies its own.
- F1, MCC and deep constrained fits take several searches. All but one keep a checkpoint of their
  own beside the named one.
- *Similarity* and *relaxation* are lower bounds, which the search uses only where they hold. Under
  a constraint or a listing, they serve the unconstrained search that bounds it.
- The *subtree search* and the *lattice* solve deep nodes whole. Where they say no, and under
  `max_leaf_nodes`, frames do that work more slowly. The subtree search needs whole weights.

## Why

| What is needed | By | Lacking in |
|---|---|---|
{reasons}

`python docs/combinations.py` writes this page from `gpuodt/search/capabilities.py`.
"""


def table():
    lines = [f"| | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|"]
    for feature in Feature:
        if feature not in (*COLUMNS.values(), Feature.DEVICES):
            cells = ("**no**" if obstacle(each, [feature]) else "yes" for each in COLUMNS.values())
            lines.append(f"| {feature.value.words} | {' | '.join(cells)} |")
    return "\n".join(lines)


def reasons():
    lines = []
    for need in Need:
        users = ", ".join(each.value.words for each in Feature if need in each.value.needs)
        by_reason = {}
        for each in Feature:
            if reason := each.value.lacks.get(need):
                by_reason.setdefault(reason, []).append(each.value.words)
        lacking = (f"{', '.join(names)}: {reason}." for reason, names in by_reason.items())
        lines.append(f"| {need.value} | {users} | {'<br>'.join(lacking)} |")
    return "\n".join(lines)


def page():
    return TEXT.format(table=table(), reasons=reasons())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
