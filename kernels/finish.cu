// Offers each cell its leaf, and turns scores into errors in place.
#include "layout.cuh"

// One channel's weight in the four cells of (a, b), numbered 2 * answer to a + answer to b.
DEVICE void cell_weights(const Table& singles, int channel, int a, int b, int (&weights)[4]) {
#pragma unroll
  for (int s = 0; s < 4; ++s)
    weights[s] = singles.count(blockIdx.y, s % 2 ? b : 0, channel, s / 2 ? a : 0);
  separate(weights);
}

// One thread per pair (a, b) of the parent blockIdx.y. The leaves of `first <= a < last` belong to
// this sweep. If `singles` is signed, `unsigned_singles` gives the cells' rows; else it is null.
KERNEL(128) finish(const int* n_tests, Table singles, Table unsigned_singles, int first, int last,
                   Scores<int> scores, int* top) {
  const int parent = blockIdx.y, at = thread_id(), a = at / scores.n_b, b = at % scores.n_b;
  if (a >= scores.n_a) return;
  const bool is_signed = unsigned_singles.cells != nullptr;
  const bool named = at == 0 || (a < b && b < n_tests[parent]);

  int leaf[4] = {}, rows[4] = {};
  if (named) {
    for (int channel = 0; channel < singles.channels; ++channel) {
      int weights[4];
      cell_weights(singles, channel, a, b, weights);
#pragma unroll
      for (int s = 0; s < 4; ++s) leaf[s] = max(leaf[s], abs(weights[s])), rows[s] += weights[s];
    }
    if (is_signed) cell_weights(unsigned_singles, 0, a, b, rows);
  }

#pragma unroll
  for (int s = 0; s < 4; ++s) {
    const bool exists = named && (a > 0 || s / 2) && (b > 0 || s % 2);
    if (!exists || a < first || a >= last || rows[s] < scores.min_leaf) leaf[s] = -ILLEGAL;
    for (int size = 0; size < scores.sizes; ++size) {
      int& cell = scores.cell(parent, size, s, a, b);
      const int best = max(leaf[s], cell - 1);
      cell = best < 0 ? ILLEGAL : (rows[s] - best) >> is_signed;
    }
  }

  if (at > 0) return;
  for (int size = 0; size < scores.sizes; ++size) {
    const u64 best = scores.top[parent * scores.sizes + size];
    top[parent * scores.sizes + size] = best && (int)(best >> 32) - 1 > leaf[3] ? ~(u32)best : 0;
  }
}
