// The histogram sweep for counted errors, and the binning of rows for any loss.
#include "bitsets.cuh"
#include "histograms_count.cuh"
#include "histograms_select.cuh"

constexpr int NO_LEVEL = 0xffff;  // for the last bin

// One thread for each row and four axes (y). `members` has the stored row behind each. A signed
// weight is negative for class 0, and statistics go by stored row unless they go by class.
KERNEL(256, 4) histogram_bin(Data data, const int* members, const int* literals, int is_signed,
                             int is_by_class, Binned binned) {
  const int row = thread_id();
  if (row >= 64 * binned.words) return;
  const bool is_row = row < binned.rows;
  const int stored = is_row ? members[row] : 0, word = stored / 64;
  u64 four = 0;
#pragma unroll 1
  for (int k = 0; k < 4; ++k) {
    const int axis = 4 * blockIdx.y + k;
    u64 level = NO_LEVEL;
    if (axis < binned.axes) {
      u64 fitting = ~0ull;  // the bins that give the row's answers
      for (int position = binned.starts[axis]; position < binned.starts[axis + 1]; ++position) {
        const int literal = literals[position];
        const int answer = data.column(literal >> 1)[word] >> stored % 64 & 1;
        fitting &= answer == (literal & 1) ? binned.holds[position] : ~binned.holds[position];
      }
      const int n = binned.n_levels(axis), own = __ffsll(fitting | 1ull << n) - 1;
      if (own < n) level = binned.firsts[axis] + own;
      for (int bin = 0; bin <= n; ++bin) {
        const u32 rows = __ballot_sync(ALL_LANES, is_row && bin == own);
        if (lane_id() == 0) ((u32*)binned.mask(axis, bin))[row / 32] = rows;
      }
    }
    four |= level << 16 * k;
  }
  if (!is_row) return;
  binned.levels[(i64)row * binned.quads() + blockIdx.y] = four;
  if (blockIdx.y) return;
  const auto start = [&](int segment) { return data.segment_start[segment]; };
  const int segment = last_at_most(word, 0, data.segments, start);
  const int sign = is_signed && data.segment_class[segment] == 0 ? -1 : 1;
  binned.sources[row] = is_by_class ? data.segment_class[segment] : stored;
  binned.weights[row] = sign * data.segment_weight[segment];
}

KERNEL(256, 3) histogram_count_4(Binned binned, Boxes tables, int first, const int* tiles) {
  const auto weight = [&](int row, int) { return __ldg(binned.weights + row); };
  count_lines<int>(binned, tables, first, tiles, weight);
}

// The one channel holds margins. The best stump has the highest or the lowest on its passing side.
KERNEL(256, 3) histogram_signed(Binned binned, Boxes patterns, int first, Answers answers) {
  const auto solve = [&](const Tuple<int>& tuple, int(&leaf)[8], int(&stump)[8]) {
    Window window = {0, WINDOW_ROWS, binned.width};
    int high[8] = {}, low[8] = {}, sums[8];
#pragma unroll 1
    for (int split = 1; split <= binned.width; ++split) {
      // Position 0 comes last, and leaves the covers' own sums.
      if (split == binned.width) window = {0, 1, split};
      tuple.read(window, split < binned.width ? split : 0, sums);
#pragma unroll
      for (int s = 0; s < 8; ++s) high[s] = max(high[s], sums[s]), low[s] = min(low[s], sums[s]);
    }
#pragma unroll
    for (int s = 0; s < 8; ++s)
      leaf[s] = abs(sums[s]), stump[s] = max(2 * high[s] - sums[s], sums[s] - 2 * low[s]);
  };
  select_tuples(binned, patterns, first, answers, ILLEGAL, solve);
}

KERNEL(256, 2) histogram_classes(Binned binned, Boxes patterns, int first, Answers answers) {
  const auto score = [&](auto read, int(&scores)[16]) {
    int most[16] = {}, rows[16] = {}, sums[16];
#pragma unroll 1
    for (int channel = 0; channel < binned.channels; ++channel) {
      read(channel, sums);
#pragma unroll
      for (int s = 0; s < 16; ++s) most[s] = max(most[s], sums[s]), rows[s] += sums[s];
    }
#pragma unroll
    for (int s = 0; s < 16; ++s)
      scores[s] = rows[s] < answers.min_leaf ? -ILLEGAL : 2 * most[s] - rows[s];
  };
  const auto solve = [&](const Tuple<int>& tuple, int(&leaf)[8], int(&stump)[8]) {
    tuple.best_stumps(binned, answers.whole_rows, score, leaf, stump);
  };
  select_tuples(binned, patterns, first, answers, ILLEGAL, solve);
}
