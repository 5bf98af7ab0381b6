"""Plants one bug at a time in a copy of the kernels, and expects the cases to fail on each.

python -m tests.emulator.planted [BUG ...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuodt.backends.cuda import sources
from tests.emulator import build

# name: (file, right, wrong)
BUGS = {
    "no barrier before the scan": ("fused.cu", "__syncwarp();  // the tile is full", ""),
    "no barrier after the scan": ("fused.cu", "__syncwarp();  // the tile is free", ""),
    "no block barrier": ("gather.cu", "= rows;\n  __syncthreads();", "= rows;"),
    "A fragments swapped": (
        "count.cuh",
        "popc(sums[half][tile], upper, lower, upper >> 32,",
        "popc(sums[half][tile], upper, upper >> 32, lower,",
    ),
    "A fragments of bytes swapped": (
        "count.cuh",
        "bytes(sums[half][tile], upper, lower, upper >> 32,",
        "bytes(sums[half][tile], upper, upper >> 32, lower,",
    ),
    "a deeper tree wins a tie": (
        "trees.cu",
        "found.value < best.value",
        "found.value <= best.value",
    ),
    "the last share wins a tie": ("trees.cu", "cost < best.cost", "cost <= best.cost"),
    "a child skips a root": ("layout.cuh", "<= first + blockIdx.z / 2", "<= first + blockIdx.z"),
    "a test heads too few triples": (
        "children.cu",
        "children.first + k,",
        "children.first + 2 * k,",
    ),
    "an interval takes the wrong bound": ("cut_refine.cu", "probe - 1, 1, SIDE", "probe, 1, SIDE"),
    "a probe keeps the minimum leaf size": (
        "cut_refine.cu",
        "min_leaf - (span - 2)",
        "min_leaf + 0ll",
    ),
    "an earlier root is not sought": ("cut_refine.cu", "(job.ties && key", "(false && key"),
    "wrong C fragment": ("count.cuh", "[tile][r % 2 * 2];", "[tile][2 - r % 2 * 2];"),
    "a tile short": ("count.cu", "- column + 7) / 8", "- column + 6) / 8"),
    "a column short": ("fused.cu", "(n - column + 1) / 2", "(n - column) / 2"),
    "a row too many": ("count.cu", "first + row >= end", "first + row > end"),
    "slices overwrite": ("count.cu", "atomicAdd(&cell->y, sums.y)", "cell->y = sums.y"),
    "weights ignored": ("count.cuh", "step.y != 1", "step.y < 0"),
    "minimum leaf size off by one": (
        "select.cuh",
        "passed[j][s]) >= min_leaf",
        "passed[j][s]) > min_leaf",
    ),
    "complements unseen": ("survey.cu", " || hashes[earlier] == opposite", ""),
    "no barrier before the sums": ("sum.cu", "__syncthreads();  // the tile is full", ""),
    "no barrier after the sums": ("sum.cu", "__syncthreads();  // the tile is free", ""),
    "no barrier before crediting": ("sum_select.cu", "__syncwarp();  // the board is full", ""),
    "sliced sums overwrite": ("sum.cu", "if (!sliced) *cell", "if (sliced || !sliced) *cell"),
    "a lane's third column lost": ("sum.cu", "columns <= 64", "columns <= 65"),
    "negated tests forgotten": ("sum_finish.cu", "2 * flipped[a] + flipped[b]", "flipped[b]"),
    "minimum leaf size of sums off by one": (
        "leaves.cuh",
        "sums[s] < min_leaf",
        "sums[s] <= min_leaf",
    ),
    "three leaves on one side": ("cells.cuh", "stump + other_leaf", "leaf + other_leaf"),
    "a rival stump forgotten": ("shares.cu", "j <= range >> 16", "j < range >> 16"),
    "a cut between tiles lost": ("cuts.cu", " || (cut_pending && !rows)", ""),
    "segments start from zero": ("cuts.cu", "*sums = total, total", "*sums = 0, total"),
    "minimum leaf size of cuts off by one": ("cuts.cu", "fewer >= min_leaf", "fewer > min_leaf"),
    "no barrier between heights": (
        "lattice.cu",
        "__syncwarp();  // the cells up to this height are done",
        "",
    ),
    "a fused multiply-add": (
        "leaves.cuh",
        "__dadd_rn(squares, __dmul_rn((double)sum, (double)sum))",
        "fma((double)sum, (double)sum, squares)",
    ),
    "a queue read early": ("histograms_count.cuh", "__syncwarp();  // the queue is full", ""),
    "bins read early": ("histograms_count.cuh", "__syncthreads();  // the bins are full", ""),
    "bins taken back early": ("histograms_count.cuh", "__syncthreads();  // the line is out", ""),
    "bins added to early": ("histograms_count.cuh", "__syncthreads();  // the bins are ready", ""),
    "a carry lost": ("histograms_count.cuh", "(value >> 32) + carry", "(value >> 32)"),
    "a corner counted twice": ("histograms_count.cuh", "q ? -*other :", "q ? 0 :"),
    "a launch counts anew": ("histograms_count.cuh", "block = first + ", "block = "),
    "a window read early": ("histograms_select.cuh", "__syncthreads();  // the window is full", ""),
    "a window lost early": ("histograms_select.cuh", "__syncthreads();  // the window is free", ""),
    "a slice left out": ("histograms_select.cuh", "int slice = 1;", "int slice = 2;"),
    "subsets exclude": ("histograms_select.cuh", " || binned.atoms[axis])", ")"),
    "levels overlap": ("histograms_select.cuh", "is_empty ? ROW - 1 : at", "at"),
}


def run_cases(kernels):
    build.build(kernels)  # a bug that does not compile has not been caught
    command = [sys.executable, "-m", "tests.emulator.cases", "--kernels", str(kernels)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def main():
    if run_cases(sources.folder()).returncode:
        sys.exit("The cases fail without any planted bug.")
    missed = 0
    names = sys.argv[1:] or list(BUGS)
    for name in names:
        file, right, wrong = BUGS[name]
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(shutil.copytree(sources.folder(), Path(scratch, "kernels")), file)
            path.write_text(path.read_text().replace(right, wrong))
            result = run_cases(path.parent)
        missed += not result.returncode
        case = ["start-up", *result.stdout.split()][-1]
        verdict = f"caught by {case}" if result.returncode else "MISSED"
        print(f"{name}: {verdict}", flush=True)
    print(f"{len(names) - missed} of {len(names)} caught")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
