// Offers each cell its leaf, and turns scores into errors in place.
#include "leaves.cuh"

// One channel's sums in the four cells of (a, b), numbered 2 * answer to a + answer to b.
DEVICE void cell_sums(const SumTable& singles, int channel, int a, int b, i64 (&sums)[4]) {
#pragma unroll
  for (int s = 0; s < 4; ++s)
    sums[s] = singles.row(blockIdx.y, s / 2 ? a : 0)[channel * singles.columns + (s % 2 ? b : 0)];
  separate(sums);
}

// One thread per pair (a, b) of the parent blockIdx.y. The leaves of `first <= a < last` belong to
// this sweep. `bases` holds the part of the errors that adds up over rows. Until here, answers were
// to the tests as `orient` left them.
template <typename Function>
DEVICE void finish_sums(const int* n_tests, const int* flipped, const SumTable& singles,
                        const SumTable& bases, int first, int last, const Leaf& leaf,
                        const Scores<u64>& scores, int* top) {
  const int parent = blockIdx.y, at = thread_id(), a = at / scores.n_b, b = at % scores.n_b;
  if (a >= scores.n_a) return;
  const int n = n_tests[parent];
  const bool named = at == 0 || (a < b && b < n);

  i64 leaves[4] = {}, base[4] = {};
  int flips = 0;
  if (named) {
    const auto read = [&](int channel, i64 (&sums)[4]) { cell_sums(singles, channel, a, b, sums); };
    score_leaves<Function>(leaf, singles.channels, scores.min_leaf, read, leaves);
    cell_sums(bases, 0, a, b, base);
    flipped += (i64)parent * singles.columns;
    flips = 2 * flipped[a] + flipped[b];
  }

  for (int size = 0; size < scores.sizes; ++size) {
    i64 errors[4];
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      const bool exists = named && (a > 0 || s / 2) && (b > 0 || s % 2);
      i64 best = (i64)scores.cell(parent, size, s, a, b) - SCORE_BIAS;
      if (exists && first <= a && a < last) best = max(best, leaves[s]);
      errors[s] = best > -SCORE_BIAS ? base[s] - best : ILLEGAL_TICKS;
    }
#pragma unroll
    for (int s = 0; s < 4; ++s) scores.cell(parent, size, s ^ flips, a, b) = errors[s];
  }

  if (at > 0) return;
  for (int size = 0; size < scores.sizes; ++size) {
    const u64* under = scores.top + ((i64)parent * scores.sizes + size) * singles.columns;
    i64 best = max(leaves[3], -SCORE_BIAS);
    int position = 0;
    for (int i = 1; i < n; ++i)
      if ((i64)under[i] - SCORE_BIAS > best) best = (i64)under[i] - SCORE_BIAS, position = i;
    top[parent * scores.sizes + size] = position;
  }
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
