// Offers each cell its leaf, and turns scores into errors in place.
#include "cells.cuh"

// One channel's sums in the four cells of (a, b), numbered 2 * answer to a + answer to b.
DEVICE void cell_sums(const SumTable& singles, int channel, int a, int b, i64 (&sums)[4]) {
#pragma unroll
  for (int s = 0; s < 4; ++s)
    sums[s] = singles.row(blockIdx.y, s / 2 ? a : 0)[channel * singles.columns + (s % 2 ? b : 0)];
  separate(sums);
}

// `bases` holds the part of the errors that adds up over rows. Until here, answers were to the
// tests as `orient` left them.
template <typename Function>
DEVICE void finish_sums(const int* n_tests, const int* flipped, const SumTable& singles,
                        const SumTable& bases, int first, int last, const Leaf& leaf,
                        const Scores<u64>& scores, int* top) {
  const Closing pair(scores, n_tests);
  const int a = pair.a, b = pair.b;
  if (a >= scores.n_a) return;

  i64 leaves[4] = {}, base[4] = {};
  int flips = 0;
  if (pair.is_named()) {
    const auto read = [&](int channel, i64 (&sums)[4]) { cell_sums(singles, channel, a, b, sums); };
    score_leaves<Function>(leaf, singles.channels, scores.min_leaf, read, leaves);
    cell_sums(bases, 0, a, b, base);
    flipped += (i64)pair.parent * singles.columns;
    flips = 2 * flipped[a] + flipped[b];
  }
  pair.close(scores, first, last, leaves, base, flips, singles.columns, top);
}

// For the device's check: one thread per column of the table's only row.
template <typename Function>
DEVICE void score_columns(const SumTable& table, const Leaf& leaf, i64* out) {
  const int j = thread_id();
  if (j >= table.columns) return;
  const auto read = [&](int channel, i64 (&sum)[1]) {
    sum[0] = table.cells[channel * table.columns + j];
  };
  i64 score[1];
  score_leaves<Function>(leaf, table.channels, 0, read, score);
  out[j] = score[0];
}

#define SUM_FINISH_KERNELS(name, Function)                                                      \
  KERNEL(128) finish_##name(const int* n_tests, const int* flipped, SumTable singles,           \
                            SumTable bases, int first, int last, Leaf leaf, Scores<u64> scores, \
                            int* top) {                                                         \
    finish_sums<Function>(n_tests, flipped, singles, bases, first, last, leaf, scores, top);    \
  }                                                                                             \
  KERNEL(128) score_##name(SumTable table, Leaf leaf, i64* out) {                               \
    score_columns<Function>(table, leaf, out);                                                  \
  }

FOR_EACH_LEAF_FUNCTION(SUM_FINISH_KERNELS)
