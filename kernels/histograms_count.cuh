// Fills the tables. A block takes one bin of the last axis, and walks its *lines*, which have one
// bin of each of the first two axes. It counts a line's rows in shared memory, by their bins on the
// third, and writes them out with running sums along those three axes and the positions.
#pragma once
#include "histograms.cuh"

constexpr int QUEUE_ROWS = 64;  // of a warp

DEVICE void add_to(int* sum, int value) { atomicAdd(sum, value); }

// Shared memory adds only 32 bits in one step. The halves agree once all additions are done.
DEVICE void add_to(i64* sum, i64 value) {
  const u32 low = value, carry = atomicAdd((u32*)sum, low) + low < low;
  if (const u32 high = (u32)(value >> 32) + carry) atomicAdd((u32*)sum + 1, high);
}

// From the bins of so many `levels` and the `last`, to the cells that run along them, or back.
template <bool BACK, typename Sum>
DEVICE void run_along(Sum* bins, int levels, int last, bool is_nested) {
  Sum* const whole = bins + last;
  Sum total = 0;
  in_steps<4>(levels, [&](auto step) {
    Sum own[step.N];
#pragma unroll
    for (int k = 0; k < step.N; ++k) own[k] = bins[k];
#pragma unroll
    for (int k = 0; k < step.N; ++k, ++bins) {
      if (BACK && is_nested) own[k] -= total;
      total += own[k];
      if (is_nested) *bins = BACK ? own[k] : total;
    }
  });
  *whole += BACK ? -total : total;
}

// Call visit(row) on the rows in [low, high) of all the masks that are not null. They are sparse,
// so each warp queues those that it finds until every lane has one.
template <typename Visit>
DEVICE void visit_rows(const u64* const (&masks)[3], int low, int high, int* queue, Visit visit) {
  int queued = 0;
  for (int word = low / 64 + threadIdx.x; 64 * (word - lane_id()) < high; word += blockDim.x) {
    u64 rows = 64 * word < high ? ~0ull : 0;
#pragma unroll
    for (int slot = 0; slot < 3; ++slot)
      if (masks[slot] && 64 * word < high) rows &= __ldg(masks[slot] + word);
    if (word == low / 64) rows &= ~0ull << low % 64;
    if (word == high / 64) rows &= (1ull << high % 64) - 1;

    while (const u32 votes = __ballot_sync(ALL_LANES, rows != 0)) {
      const int ahead = __popcll(votes & ((1u << lane_id()) - 1));
      if (rows) queue[queued + ahead] = 64 * word + __ffsll(rows) - 1;
      rows &= rows - 1;
      if ((queued += __popcll(votes)) < 32) continue;
      __syncwarp();  // the queue is full
      visit(queue[(queued -= 32) + lane_id()]);
      __syncwarp();  // the queue is free
    }
  }
  __syncwarp();
  if (lane_id() < queued) visit(queue[lane_id()]);
}

// One of the first two axes, where a line lacks the sums of some `earlier` cells.
struct Walked {
  int cell, step;
  u64 earlier;

  // Call visit(how far back) with 0, and then for each of those.
  template <typename Visit>
  DEVICE void each(Visit visit) const {
    u64 left = earlier;
#pragma unroll 1
    for (int back = 0;; back = (cell + 1 - __ffsll(left)) * step, left &= left - 1) {
      visit(back);
      if (!left) return;
    }
  }
};

// Write out a line whose third axis has its `n` cells. A thread reads only what it wrote itself.
template <typename Sum>
DEVICE void write_line(const Binned& binned, int first_axis, int n_axes, const Sum* bins, int n,
                       Sum* line, int stride, Walked u, Walked v) {
  const int first = binned.firsts[first_axis], pitch = n | 1;
  for (int at = threadIdx.x; at < n_axes * n; at += blockDim.x) {
    const int axis = first_axis + at / n;
    const bool is_nested = binned.is_nested[axis], has_atoms = binned.atoms[axis];
    int position = binned.starts[axis];
    const Sum* bin = bins + (binned.firsts[axis] - first) * pitch + at % n;
    Sum *out = line + (i64)position * stride + at % n, total = 0;
    in_steps<4>(binned.tests(axis), [&](auto step) {
      Sum sums[step.N];
      if (has_atoms) {
#pragma unroll
        for (int k = 0; k < step.N; ++k) sums[k] = sum_of(binned.holds[position++], bin, pitch);
      } else {
#pragma unroll
        for (int k = 0; k < step.N; ++k, bin += pitch)
          sums[k] = total = *bin + (is_nested ? total : 0);
      }
      u.each([&](int p) {
        v.each([&](int q) {
          if (!p && !q) return;
          const Sum* other = out - (p + q);
#pragma unroll
          for (int k = 0; k < step.N; ++k, other += stride) sums[k] += p && q ? -*other : *other;
        });
      });
#pragma unroll
      for (int k = 0; k < step.N; ++k, out += stride) *out = sums[k];
    });
  }
}

// Count the rows in [low, high) of the line that has cells u and v of the first two axes.
template <typename Sum, typename Value>
DEVICE void count_line(const Binned& binned, const Boxes& tables, const Box& box, const int* tile,
                       int bin, int copy, int u, int v, int low, int high, Value value) {
  DYNAMIC_SHARED(u64, memory);
  int* queue = (int*)memory + threadIdx.x / 32 * QUEUE_ROWS;
  Sum* bins = (Sum*)((int*)memory + blockDim.x / 32 * QUEUE_ROWS);  // [level - first][pitch]

  const int inner = box.axes[2], inner_first = binned.firsts[inner];
  const int n = binned.cells(inner), pitch = n | 1;  // odd, so that neither way meets a bank twice
  const int first = binned.firsts[tile[0]], width = binned.firsts[tile[1]] - first;
  // Along a nested second axis, a line adds to the bins of the one before it.
  const bool goes_on = binned.is_nested[box.axes[1]], is_nested = binned.is_nested[inner];
  if (goes_on && v) {
    for (int at = threadIdx.x; at < width; at += blockDim.x)
      run_along<true>(bins + at * pitch, binned.bins(inner) - 1, n - 1, is_nested);
  } else {
    for (int at = threadIdx.x; at < width * pitch; at += blockDim.x) bins[at] = 0;
  }
  __syncthreads();  // the bins are ready

  // Lanes begin at different axes, or an axis of few bins would have them all add to one word.
  const int first_quad = tile[0] / 4, quads = (tile[1] + 3) / 4 - first_quad;
  const int turn = lane_id() % quads;
  const auto add_row = [&](int row) {
    const u64* own = binned.levels + (i64)row * binned.quads();
    const int inner_level = __ldg(own + inner / 4) >> inner % 4 * 16 & 0xffff;
    Sum* column = bins + min(inner_level - inner_first, n - 1);
    const Sum added = value(row);
#pragma unroll 2
    for (int k = turn; k < turn + quads; ++k) {
      const u64 four = __ldg(own + first_quad + (k < quads ? k : k - quads));
#pragma unroll
      for (int shift = 0; shift < 64; shift += 16) {
        const u32 at = (u32)(four >> shift & 0xffff) - first;
        if (at < (u32)width) add_to(column + at * pitch, added);
      }
    }
  };
  if (u < binned.bins(box.axes[0]) && v < binned.bins(box.axes[1])) {
    const auto mask = [&](int axis, int at) { return axis ? binned.mask(axis, at) : nullptr; };
    const u64* masks[] = {mask(box.axes[0], u), mask(box.axes[1], v), mask(box.axes[3], bin)};
    visit_rows(masks, low, high, queue, add_row);
  }
  __syncthreads();  // the bins are full

  for (int at = threadIdx.x; at < width; at += blockDim.x)
    run_along<false>(bins + at * pitch, binned.bins(inner) - 1, n - 1, is_nested);
  if (const int atoms = binned.atoms[inner]) {
    for (int at = threadIdx.x; at < width * binned.tests(inner); at += blockDim.x) {
      Sum* own = bins + at % width * pitch;
      own[atoms + at / width] = sum_of(binned.holds[binned.starts[inner] + at / width], own, 1);
    }
  }
  __syncthreads();  // the third axis has its cells

  const int plane = binned.cells(box.axes[1]) * n;
  Sum* line = tables.table<Sum>(box, binned) + (i64)copy * box.size;
  line += (bin * binned.cells(box.axes[0]) + u) * plane + v * n;
  write_line(binned, tile[0], tile[1] - tile[0], bins, n, line,
             binned.channels * tables.slices * box.size,
             {u, plane, binned.earlier(box.axes[0], u)},
             {v, n, goes_on ? 0 : binned.earlier(box.axes[1], v)});
  __syncthreads();  // the line is out
}

// A table has a block for each range of axes in `tiles`, channel, slice of its rows and bin, of
// which the last is the fastest. The launch takes the blocks from `first` on.
template <typename Sum, typename Value>
DEVICE void count_lines(const Binned& binned, const Boxes& tables, int first, const int* tiles,
                        Value value) {
  const Box& box = tables.holding(first + blockIdx.x);
  const u32 block = first + blockIdx.x - box.first, n_bins = binned.bins(box.axes[3]);
  const u32 copies = binned.channels * tables.slices;
  const int bin = block % n_bins, copy = block / n_bins % copies, tile = block / n_bins / copies;
  const int channel = copy / tables.slices, slice = copy % tables.slices;
  const int* span = binned.spans + 2 * channel;
  const auto edge = [&](i64 at) { return span[0] + (span[1] - span[0]) * at / tables.slices; };
  const int low = edge(slice), high = edge(slice + 1);
  const auto own = [&](int row) { return value(row, channel); };
#pragma unroll 1
  for (int u = 0; u < binned.cells(box.axes[0]); ++u)
#pragma unroll 1
    for (int v = 0; v < binned.cells(box.axes[1]); ++v)
      count_line<Sum>(binned, tables, box, tiles + tile, bin, copy, u, v, low, high, own);
}
