// One thread takes a tuple z < a < b < i and an answer to z. It finds the best stump of the eight
// covers that the other three cut out, and credits the cells above them. Bits 3 to 0 of a cover or
// a subset stand for z, a, b and i.
#pragma once
#include "histograms.cuh"
#include "layout.cuh"

template <typename Sum>
struct Tuple {
  int position[4];
  int within[16];  // the cell of the rows that pass each subset of the tests
  bool passes_z, is_real;
  const Sum* table;
  int size;

  // A pattern's threads run through all tests of each of its axes, and those out of order idle.
  DEVICE Tuple(const Binned& binned, const Boxes& patterns, int depth, int warp) {
    const Box& box = patterns.holding(warp);
    table = patterns.table<Sum>(box, binned), size = box.size;
    int number = 32 * (warp - box.first) + lane_id(), n_cells = 1, step = 1, back[4];
    passes_z = depth < 5 || number % 2;
    number >>= depth == 5;
#pragma unroll
    for (int slot = 3; slot >= 0; --slot) {
      const int axis = box.axes[slot], test = number % binned.tests(axis);
      if (slot == 3 || axis != box.axes[slot + 1]) step = n_cells, n_cells *= binned.cells(axis);
      position[slot] = binned.starts[axis] + test, number /= binned.tests(axis);
      back[slot] = (binned.cells(axis) - 1 - test) * step;
    }
    is_real = number == 0 && (passes_z || position[0]);
#pragma unroll
    for (int slot = 0; slot < 3; ++slot)
      is_real &= !position[slot] || position[slot] < position[slot + 1];

    // Of two tests on one axis, the later holds all the rows of the earlier, or none.
#pragma unroll
    for (int subset = 0; subset < 16; ++subset) {
      int cell = n_cells - 1, last_axis = -1;
      bool is_empty = false;
#pragma unroll
      for (int slot = 0; slot < 4; ++slot) {
        if (!(subset & 8 >> slot)) continue;
        if (box.axes[slot] != last_axis) cell -= back[slot];
        else is_empty |= !binned.is_nested[last_axis];
        last_axis = box.axes[slot];
      }
      within[subset] = is_empty ? size - 1 : cell;
    }
  }

  // The covers' sums in the table's row `position * channels + channel`.
  DEVICE void read(int row, Sum (&sums)[8]) const {
    const Sum* cells = table + (i64)row * size;
#pragma unroll
    for (int s = 0; s < 8; ++s) sums[s] = __ldg(cells + within[8 + s]);
    if (!passes_z) {
#pragma unroll
      for (int s = 0; s < 8; ++s) sums[s] = __ldg(cells + within[s]) - sums[s];
    }
    separate(sums);
  }

  // score(read, scores) scores the 16 sides of a split, whose sums come from read(channel, sums).
  template <typename Score>
  DEVICE void best_stumps(const Binned& binned, Score score, Sum (&leaf)[8],
                          Sum (&stump)[8]) const {
#pragma unroll 1
    for (int split = 0; split < binned.width; ++split) {
      const auto read_sides = [&](int channel, Sum(&sums)[16]) {
        Sum passing[8], whole[8];
        read(split * binned.channels + channel, passing);
        read(channel, whole);
#pragma unroll
        for (int s = 0; s < 8; ++s) sums[s] = passing[s], sums[8 + s] = whole[s] - passing[s];
      };
      Sum sides[16];
      score(read_sides, sides);
#pragma unroll
      for (int s = 0; s < 8; ++s) {
        if (split == 0) leaf[s] = stump[s] = sides[s];
        else stump[s] = max(stump[s], sides[s] + sides[8 + s]);
      }
    }
  }
};

template <typename Sum>
DEVICE void credit_tuple(const Tuple<Sum>& tuple, const Answers& answers, int width, Sum illegal,
                         const Sum (&leaf)[8], const Sum (&stump)[8]) {
  const int* at = tuple.position;
  const int n_tests = 1 + !!at[2] + !!at[1] + !!at[0];
  // Each of the tests in turn heads a subtree, in the cells that the others cut out.
#pragma unroll
  for (int head = 0; head < 4; ++head) {
    const int p = head < 1, q = 1 + (head < 2), r = 2 + (head < 3), bit = 8 >> head & 7;
    const int* offsets = answers.offsets;
    const i64 number = offsets[at[p]] + offsets[width + at[q]] + offsets[2 * width + at[r]];
#pragma unroll
    for (int s = 0; s < 8; ++s) {
      if (s & bit) continue;
      // The next lane has the other answer to z.
      const Sum other_leaf = head ? leaf[s | bit] : __shfl_xor_sync(ALL_LANES, leaf[s], 1);
      const Sum other_stump = head ? stump[s | bit] : __shfl_xor_sync(ALL_LANES, stump[s], 1);
      const bool passes_p = head ? tuple.passes_z : s >> 2;
      if (!tuple.is_real || !(passes_p || at[p])) continue;
      const i64 half = answers.depth == 5 ? 2 * number + passes_p : number;
      const int last_two = (s >> (3 - q) & 1) + 2 * (s >> (3 - r) & 1);
      const auto offer = [&](int leaves, Sum score) {
        // A score with an illegal leaf in it lies below all others.
        if (score <= -illegal / 2 || (answers.sizes == 2 && leaves % 2)) return;
        const int size = (leaves - 1) >> (answers.sizes == 2);
        Sum* cell = (Sum*)answers.cells + 4 * (half * answers.sizes + size) + last_two;
        // Cells only rise, so a stale read costs no more than a needless atomic.
        if (illegal + score > __ldcg(cell)) atomicMax(cell, illegal + score);
      };
      if (at[head] && n_tests > 1) {
        if (answers.sizes == 4) offer(2, leaf[s] + other_leaf);
        offer(3, max(leaf[s] + other_stump, stump[s] + other_leaf));
        offer(4, stump[s] + other_stump);
      } else if (head == 0 && n_tests <= max(answers.depth - 2, 1)) {
#pragma unroll
        for (int leaves = 1; leaves <= 4; ++leaves) offer(leaves, leaves == 1 ? leaf[s] : stump[s]);
      }
    }
  }
}

// The launch takes the warps from `first` to `last`. solve(tuple, leaf, stump) fills in the scores.
template <typename Sum, typename Solve>
DEVICE void select_tuples(const Binned& binned, const Boxes& patterns, int first, int last,
                          const Answers& answers, Sum illegal, Solve solve) {
  const int warp = first + thread_id() / 32;
  if (warp >= last) return;
  const Tuple<Sum> tuple(binned, patterns, answers.depth, warp);
  Sum leaf[8] = {}, stump[8] = {};
  if (tuple.is_real) solve(tuple, leaf, stump);
  credit_tuple(tuple, answers, binned.width, illegal, leaf, stump);
}
