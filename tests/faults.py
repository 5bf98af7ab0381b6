"""Plants one fault at a time in a copy of the project, and expects the tests of its part to fail.

    python -m tests.faults [FAULT ...]

`tests/emulator/planted.py` does the same for the CUDA sources.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import ROOT

_HUNG_SECONDS = 600

# (file, its tests): {fault: (right, wrong)}
FAULTS = {
    ("search/bounds.py", "search/test_bounds.py search/test_search.py"): {
        "the floor pays two splits": ("cost(floor, 1)", "cost(floor, 2)"),
        "a level short of the rows": ("rows // min_leaf - 1", "rows // min_leaf - 2"),
        "a level short of the penalty": ("prices.error - 1) //", "prices.error - 2) //"),
        "similarity ignores the minimum leaf size": ("if min_leaf > 1:", "if min_leaf > 99:"),
        "similarity forgives a row": ("- outside * prices", "- (outside - 1).clip(0) * prices"),
    },
    ("search/bounds.py", "search/test_bounds.py objectives/test_objectives.py"): {
        "similarity ignores the worst costs": (
            "(shared if worst_costs is None else worst_costs)",
            "shared",
        ),
    },
    (
        "search/frames/binary/recurrence.py",
        "search/test_bounds.py search/test_search.py search/test_anytime.py",
    ): {
        "a child's bound is one short": ("prices.split - sibling", "prices.split - sibling - 1"),
        "two minimum leaf sizes cannot split": ("< 2 * min_leaf", "<= 2 * min_leaf"),
        "similarity holds for more leaves": ("similar *= (usable > 0)[:, None]", ""),
        "discrepancies prove a bound": (
            "self.child_proven[0] + self.child_proven[1]",
            "self.lower[0] + self.lower[1]",
        ),
    },
    ("backends/cpu/lattice/leaves.py", "search/test_lattice.py"): {
        "a line that one split improves is skipped": ("2 * pricing.split <", "3 * pricing.split <"),
    },
    ("search/frames/binary/lattice.py", "search/test_lattice.py"): {
        "two illegal cells overflow": ("max(2 * illegal,", "max(illegal,"),
        "the lattice's ties spend nothing": ("limit - branch.rank) < 0", "limit) < 0"),
    },
    ("search/node.py", "search/test_bounds.py search/test_search.py"): {
        "the last share is lost": ("most, most + 1)", "most, max(most, self.leaves - most + 1))"),
        "the key lacks the depth": ("pack(self.depth,", "pack(0,"),
        "the key lacks the leaves": ("pack(self.depth, self.leaves,", "pack(self.depth, 0,"),
        "the key lacks the discrepancies": ("self.leaves, self.discrepancies)", "self.leaves, 0)"),
    },
    ("search/frames/binary/space.py", "search/test_bounds.py search/test_search.py"): {
        "the closure forgets single rows": ("(sides[:, 0] == 0)", "(sides[:, 0] <= 1)"),
    },
    ("search/cache.py", "search/test_memory.py search/test_search.py"): {
        "a merge keeps the worse tree": ("better = min(", "better = max("),
        "a merge adds the bounds": ("max(self.lower, other.lower)", "self.lower + other.lower"),
        "the newest entry is evicted": ("last=False", "last=True"),
        "a replaced entry is still counted": ("grown -= _size(key, old)", "pass"),
    },
    ("backends/cpu/selection.py", "backends/test_kernels.py"): {
        "the minimum leaf size is off by one": (
            "smaller, splat(board.min_leaf,",
            "smaller, splat(board.min_leaf - 1,",
        ),
        "three leaves on one side": ("maximum(leaf_no + yes, no + leaf_yes)", "leaf_no + yes"),
        "a pair misses its credit": ("    if a:\n", "    if a > 1:\n"),
        "the last vector is skipped": ("heads(best), step\n", "heads(best), 2 * step\n"),
    },
    ("backends/cuts/refine.py", "backends/test_cut_kernels.py search/test_thresholds.py"): {
        "an interval of one cut is dropped": ("each.below > 1", "each.below > 2"),
        "a probe keeps the minimum leaf size": (
            "min_leaf - (each.most - each.fewest - 1), 1)",
            "min_leaf, 1)",
        ),
    },
    ("search/frames/thresholds/recurrence.py", "search/test_thresholds.py"): {
        "a gap takes the wrong side's bound": (
            "- 1, no_lower, old.yes,",
            "- 1, no_lower, yes_lower,",
        ),
        "a deep probe keeps the minimum leaf size": (
            "self._min_leaf - (high - at)",
            "self._min_leaf",
        ),
    },
    ("backends/cpu/deep/search.py", "search/test_deep.py"): {
        "a larger tree pays three splits": (
            "floor * error + 2 * split",
            "floor * error + 3 * split",
        ),
        "a side is worth a split less": (
            "rules.error - rules.split\n",
            "rules.error - 2 * rules.split\n",
        ),
        "compiled similarity ignores the leaf size": (
            "if rules.min_leaf == 1 or inside ==",
            "if True or inside ==",
        ),
        "the compiled key lacks the depth": ("0 if rules.any_depth else node.depth\n", "0\n"),
        "a branch that is put off changes its rank": ("lane_row(level, RANK)[lane]", "node.at"),
        "the tie rule takes a tree out of order": ("limits |= _TIES", "limits |= 0"),
        "a closed node stays busy": (" - BUSY * was_opened", ""),
    },
    ("backends/cpu/children.py", "search/test_children.py"): {
        "a test is not offered to the last triple": (
            "comb(width - first, 3))",
            "comb(width - first, 3) - 8)",
        ),
        "a child forgets the tests before it": ("for other in range(1,", "for other in range(f,"),
    },
    ("search/frames/binary/children.py", "search/test_children.py"): {
        "the last of equal roots wins": (") < best.upper:", ") <= best.upper:"),
        "an empty side stays in the plan": (" if side in reached]", "]"),
    },
    ("backends/cpu/deep/covers.py", "search/test_deep.py"): {
        "a test of some worth is dropped": (
            "rules.split // rules.error if",
            "2 * rules.split // rules.error if",
        ),
    },
    ("methods/queries/explorer.py", "methods/test_queries.py"): {
        "the dual forgets the tolerance": ("float(excess[", "0 * float(excess["),
    },
    ("methods/queries/branching.py", "methods/test_queries.py"): {
        "a sibling's bound is its own": ("- self.lower[::-1])", "- self.lower)"),
    },
    ("methods/queries/branching.py", "methods/test_tree_sets.py"): {
        "a shared node has the least budget": ("np.maximum.reduceat(", "np.minimum.reduceat("),
    },
    ("search/frames/thresholds/depth3.py", "search/test_thresholds.py"): {
        "an interval in arrays takes the wrong probe's bound": (
            "+ 1, yes[follows]",
            "+ 1, yes[follows + 1]",
        ),
        "a probe in arrays keeps the minimum leaf size": (
            "(place - low, high - place)",
            "(place - low, 0 * place)",
        ),
    },
    ("backends/blocks.py", "backends/test_kernels.py"): {
        "a deeper tree wins a tie": ("(costs < trees.cost)", "(costs <= trees.cost)"),
    },
    ("backends/cpu/shares/estimates.py", "backends/test_shares.py"): {
        "rival stumps get no exact score": (
            "most - 2.5 * error",
            "most - 1e-7 * abs(most) - 1e-30",
        ),
    },
    ("backends/cpu/histograms/counting.py", "backends/test_histograms.py"): {
        "levels are summed as cuts": ("at > 0 and box.is_nested[3] > 0", "at > 0"),
        "an atom's rows are added once": ("n_atoms[box.axes[0]] > 0", "n_atoms[box.axes[0]] < 0"),
    },
    ("backends/cpu/histograms/lines.py", "backends/test_histograms.py"): {
        "a cell overflows its bytes": ("_FULL = 127", "_FULL = 255"),
    },
    ("backends/cpu/histograms/strands.py", "backends/test_histograms.py"): {
        "no lane has position 0": ("size + (at == 0)", "size"),
    },
    ("search/frames/binary/histogram_batch.py", "search/test_histograms.py"): {
        "an earlier top is skipped at the floor": ("tests[: rank + 1]", "tests[:0]"),
        "boxes ignore the minimum leaf size": ("grid.min_leaf == 1", "grid.min_leaf > 0"),
        "a resumed sweep trusts its skips": ("int(is_due.argmax())", "tuples.n_done"),
        "a box that ties is dropped": ("best.upper + request.ties", "best.upper"),
    },
    ("search/frames/binary/boxes.py", "search/test_histograms.py"): {
        "a box is bounded from outside": ("(column[::-1], column)", "(column, column[::-1])"),
        "a half-swept cell is a bound": ("[:, ~is_swept]] = True", "[:1, ~is_swept]] = True"),
        "a limit on leaves takes the best sides": ("if not limits_leaves", "if True"),
    },
    ("data/nesting.py", "data/test_nesting.py"): {
        "the sample alone nests tests": ("if self._are_apart(literal, others[at])", "if True"),
    },
    ("methods/monotone/order.py", "methods/test_monotone.py"): {
        "a missing value is ordered": (
            "= not schema.columns[column[at - 1]].has_missing",
            "= True",
        ),
        "no unseen category": ("len(column.levels) + 1", "len(column.levels)"),
    },
    ("estimators/fitting/monotone.py", "methods/test_monotone.py"): {
        "missing values go to the heavier child": (
            "self._treat_missing_as_median(tree, solution)",
            "",
        ),
    },
    ("backends/shallow/rule.py", "estimators/test_many.py"): {
        "leaves are not shared evenly first": ("evenly * abs(2 * share - leaves)", "0"),
    },
    ("backends/cpu/shallow/cuts.py", "estimators/test_many.py"): {
        "a probe of all sizes is not relaxed": (
            "relaxed = max(1, min_leaf - (last - place if answer else place - first))",
            "relaxed = min_leaf",
        ),
    },
    ("tree/shrinkage.py", "tree/test_shrinkage.py"): {
        "a node shrinks by its own size": ("kept[parent]", "kept[node]"),
    },
    ("tree/onnx_model.py", "tree/test_export_onnx.py"): {
        "ONNX leaves a threshold out": ('"LessOrEqual"', '"Less"'),
    },
    ("tree/sklearn_features.py", "tree/test_export_code.py"): {
        "a pipeline leaves a threshold out": ("np.nextafter(cut, _LARGEST)", "cut"),
    },
    ("tree/rules.py", "tree/test_leaf_table.py"): {
        "a rule keeps its looser limit": ("low = max(", "low = min("),
    },
}


def fail(copy, tests):
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "-k", "not cuda"]
    command += [f"tests/{name}" for name in tests]
    try:
        run = subprocess.run(command, cwd=copy, capture_output=True, timeout=_HUNG_SECONDS)
    except subprocess.TimeoutExpired:
        return True
    # pytest's other codes mean that the tests did not run. A signal is a crash in a kernel.
    return run.returncode == 1 or run.returncode < 0


def main():
    chosen = {
        name: (file, tests.split(), change)
        for (file, tests), faults in FAULTS.items()
        for name, change in faults.items()
        if name in (sys.argv[1:] or faults)
    }
    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "*.pyc"))
        if not chosen or fail(copy, {test for _, tests, _ in chosen.values() for test in tests}):
            sys.exit("There is no such fault, or the tests fail without one.")
        for name, (file, tests, change) in chosen.items():
            path = copy / "gpuodt" / file
            source = path.read_text(encoding="utf-8")
            path.write_text(source.replace(*change), encoding="utf-8")
            caught = fail(copy, tests)
            path.write_text(source, encoding="utf-8")
            print(f"{'caught' if caught else 'SURVIVED'}: {name}", flush=True)
            survivors += not caught
    sys.exit(f"{survivors} survived." if survivors else 0)


if __name__ == "__main__":
    main()
