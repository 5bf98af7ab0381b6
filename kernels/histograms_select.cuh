// One thread takes a tuple z < a < b < i and an answer to z. It finds the best stump of the eight
// covers that the other three cut out, and credits the cells above them. Bits 3 to 0 of a cover or
// a subset stand for z, a, b and i.
//
// A block takes every i of a few *columns*, which are z, its answer, a and b. So it needs every bin
// of the last axis. It makes their running sums as it loads them into shared memory, a window of
// the table's rows at a time. Row `position * channels + channel` has all the slices.
#pragma once
#include "histograms.cuh"
#include "layout.cuh"

constexpr int WINDOW_ROWS = 8;

// Shared memory from row `base` on holds `rows` of the table's rows, from `first` on.
struct Window {
  int base, rows, first;
};

template <typename Sum>
struct Tuple {
  // Shared memory is [row][subset of a and b][cell of the last axis][column], and a row's last
  // place holds zero. PITCH is one sector over a whole turn of the banks.
  static constexpr int THREADS = 1024 / sizeof(Sum), PITCH = 1184 / sizeof(Sum), ROW = 4 * PITCH;

  int position[4];
  int within[16];  // the byte in such a row for the rows that pass each subset of the tests
  int source[4];   // the column's cell in the table for each subset of a and b, and z if it passes
  bool passes_z, is_real;
  const Binned& binned;
  const Sum* table;
  Sum* staged;
  int size, slices, n_rows, last, n_cells, columns, column, first_walk;

  // A pattern's threads run through all tests of each of its axes, and those out of order idle.
  DEVICE Tuple(const Binned& binned, const Boxes& patterns, int depth, int block, Sum* memory)
      : binned(binned), staged(memory) {
    const Box& box = patterns.holding(block);
    const int paired = depth == 5;
    table = patterns.table<Sum>(box, binned), last = box.axes[3], n_cells = 1;
    size = box.size, slices = patterns.slices, n_rows = binned.width * binned.channels;
    columns = min(THREADS / binned.tests(last), (PITCH - 1) / binned.cells(last)) & ~paired;

    column = threadIdx.x % columns;
    int number = (block - box.first) * columns + column, step = columns;
    int place[4], back[4];  // which of the table's axes a test is on, and how far before its end
    passes_z = !paired || number % 2;
    number >>= paired;
    int test = threadIdx.x / columns;
    first_walk = test < THREADS / columns ? test : 1 << 30, is_real = true;
#pragma unroll
    for (int slot = 3; slot >= 0; --slot) {
      const int axis = box.axes[slot], n_tests = binned.tests(axis);
      place[slot] = slot < 3 ? place[slot + 1] : 3;
      if (slot < 3) {
        // b runs through the last cell too, which keeps the columns in step with the sectors.
        const int count = n_tests + (slot == 2 && axis);
        test = number % count, number /= count;
        if (axis != box.axes[slot + 1] || binned.atoms[axis])
          place[slot] = slot, step = n_cells, n_cells *= binned.cells(axis);
      }
      is_real &= test < n_tests, test = min(test, n_tests - 1);
      position[slot] = binned.starts[axis] + test;
      back[slot] = axis ? (n_tests - test) * step : 0;
    }
    is_real &= number == 0 && (passes_z || position[0]);
#pragma unroll
    for (int slot = 0; slot < 3; ++slot)
      is_real &= !position[slot] || position[slot] < position[slot + 1];

    // Of two tests on one axis, the later holds all the rows of the earlier, or none.
#pragma unroll
    for (int subset = 0; subset < 16; ++subset) {
      int cell = n_cells - 1, along = (binned.cells(last) - 1) * columns, previous = -1;
      bool is_empty = false;
#pragma unroll
      for (int slot = 0; slot < 4; ++slot) {
        if (!(subset & 8 >> slot)) continue;
        if (place[slot] == previous) is_empty |= !binned.is_nested[box.axes[slot]];
        else if (place[slot] == 3) along -= back[slot];
        else cell -= back[slot];
        previous = place[slot];
      }
      const int two = subset / 2 % 4, with_z = subset / 8;
      if (!with_z || passes_z) source[two] = cell;
      const int at = two * PITCH + along + (column | (with_z & paired));
      within[subset] = (is_empty ? ROW - 1 : at) * sizeof(Sum);
      if (!is_real) within[subset] = (ROW - 1) * sizeof(Sum);  // an idle thread scores zeros
    }
  }

  // Each thread walks the bins of its column, in some of the window's rows and subsets.
  DEVICE void fill(const Window& window) const {
    const int end = 4 * min(window.rows, n_rows - window.first), walkers = THREADS / columns;
#pragma unroll 1
    for (int walk = first_walk; walk < end; walk += walkers) {
      const int even = walk & 2 ? source[2] : source[0], odd = walk & 2 ? source[3] : source[1];
      const Sum* rows = table + (i64)(window.first + walk / 4) * slices * size;
      Sum* const cells = staged + window.base * ROW + walk * PITCH + column;
      int from = walk & 1 ? odd : even, to = 0;
      const bool is_nested = binned.is_nested[last];
      Sum total = 0;
      in_steps<8>(binned.bins(last), [&](auto step) {
        Sum own[step.N];
        const auto load = [&](const Sum* bin, bool adds) {
#pragma unroll
          for (int k = 0; k < step.N; ++k, bin += n_cells)
            own[k] = __ldg(bin) + (adds ? own[k] : 0);
        };
        load(rows + from, false);
#pragma unroll 1
        for (int slice = 1; slice < slices; ++slice) load(rows + (from + slice * size), true);
        from += step.N * n_cells;
#pragma unroll
        for (int k = 0; k < step.N; ++k, to += columns)
          total += own[k], cells[to] = is_nested ? total : own[k];
      });
      to -= columns;
      if (binned.atoms[last]) {
#pragma unroll 1
        for (int at = binned.starts[last]; at < binned.starts[last + 1]; ++at, to += columns)
          cells[to] = sum_of(binned.holds[at], cells, columns);
      }
      cells[to] = total;
    }
  }

  // The covers' sums in one of the table's rows. All threads of the block ask for the same.
  DEVICE void read(Window& window, int row, Sum (&sums)[8]) const {
    if ((u32)(row - window.first) >= (u32)window.rows) {
      window.first = row;
      __syncthreads();  // the window is free
      fill(window);
      __syncthreads();  // the window is full
    }
    const char* cells = (const char*)(staged + (window.base + row - window.first) * ROW);
#pragma unroll
    for (int s = 0; s < 8; ++s) sums[s] = *(const Sum*)(cells + within[8 + s]);
    if (!passes_z) {
#pragma unroll
      for (int s = 0; s < 8; ++s) sums[s] = *(const Sum*)(cells + within[s]) - sums[s];
    }
    separate(sums);
  }

  // score(read, scores) scores the 16 sides of a split, whose sums come from read(channel, sums).
  template <typename Score>
  DEVICE void best_stumps(const Binned& binned, int whole_rows, Score score, Sum (&leaf)[8],
                          Sum (&stump)[8]) const {
    Window splits = {0, WINDOW_ROWS, n_rows}, wholes = {WINDOW_ROWS, whole_rows, n_rows};
#pragma unroll 1
    for (int split = 0; split < binned.width; ++split) {
      const auto read_sides = [&](int channel, Sum(&sums)[16]) {
        Sum passing[8], whole[8];
        read(splits, split * binned.channels + channel, passing);
        read(wholes, channel, whole);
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

// The launch takes the blocks from `first` on. solve(tuple, leaf, stump) fills in the scores.
template <typename Sum, typename Solve>
DEVICE void select_tuples(const Binned& binned, const Boxes& patterns, int first,
                          const Answers& answers, Sum illegal, Solve solve) {
  DYNAMIC_SHARED(u64, memory);
  const auto own_tuple = [&] {
    return Tuple<Sum>(binned, patterns, answers.depth, first + blockIdx.x, (Sum*)memory);
  };
  const Tuple<Sum> tuple = own_tuple();
  if (!__syncthreads_or(tuple.is_real)) return;
  for (int row = threadIdx.x; row < WINDOW_ROWS + answers.whole_rows; row += blockDim.x)
    tuple.staged[(row + 1) * tuple.ROW - 1] = 0;
  Sum leaf[8] = {}, stump[8] = {};
  solve(tuple, leaf, stump);
  // Finding the positions again spares the loop their registers.
  credit_tuple(own_tuple(), answers, binned.width, illegal, leaf, stump);
}
