// Fills the tables. A *line* is one bin of each axis but the last. A block counts its rows in
// shared memory, and writes them out with running sums along the last axis and the positions.
#pragma once
#include "histograms.cuh"

constexpr int QUEUE_ROWS = 64;  // of a warp

DEVICE void add_to(int* sum, int value) { atomicAdd(sum, value); }

// Shared memory adds only 32 bits in one step. The halves agree once all additions are done.
DEVICE void add_to(i64* sum, i64 value) {
  const u32 low = value, carry = atomicAdd((u32*)sum, low) + low < low;
  if (const u32 high = (u32)(value >> 32) + carry) atomicAdd((u32*)sum + 1, high);
}

// From the `n` bins along an axis to its cells. Loads go four at a time, so that they overlap.
template <typename Sum>
DEVICE void run_along(Sum* bins, int step, int n, bool is_nested) {
  Sum total = 0;
#pragma unroll 1
  for (int first = 0; first < n; first += 4) {
    Sum own[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) own[k] = first + k < n ? bins[(first + k) * step] : 0;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      total += own[k];
      if (is_nested ? first + k < n : first + k == n - 1) bins[(first + k) * step] = total;
    }
  }
}

// Call visit(row) on the line's rows in [low, high). They are sparse, so each warp queues those
// that it finds until every lane has one.
template <typename Visit>
DEVICE void visit_line(const Binned& binned, const Box& box, int line, int low, int high,
                       int* queue, Visit visit) {
  const u64* masks[3];
#pragma unroll
  for (int slot = 2; slot >= 0; --slot) {
    const int axis = box.axes[slot];
    masks[slot] = axis ? binned.mask(axis, line % binned.cells(axis)) : nullptr;
    line /= binned.cells(axis);
  }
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

// One block for each line (x), range of axes in `tiles` (y), and channel and slice of its rows (z).
// With several slices the tables start at zero.
template <typename Sum, typename Value>
DEVICE void count_line(const Binned& binned, const Boxes& tables, const int* tiles, Value value) {
  DYNAMIC_SHARED(u64, memory);
  int* queue = (int*)memory + threadIdx.x / 32 * QUEUE_ROWS;
  Sum* bins = (Sum*)((int*)memory + blockDim.x / 32 * QUEUE_ROWS);  // [position - first][pitch]

  const Box& box = tables.holding(blockIdx.x);
  const int line = blockIdx.x - box.first, inner = box.axes[3], inner_start = binned.starts[inner];
  const int n = binned.cells(inner), pitch = n | 1;  // odd, so that neither way meets a bank twice
  const int first_axis = tiles[blockIdx.y], n_axes = tiles[blockIdx.y + 1] - first_axis;
  const int first = binned.starts[first_axis], width = binned.starts[first_axis + n_axes] - first;
  const int slices = gridDim.z / binned.channels, channel = blockIdx.z / slices;
  const int slice = blockIdx.z % slices, *span = binned.spans + 2 * channel;
  const auto edge = [&](i64 at) { return span[0] + (int)((span[1] - span[0]) * at / slices); };
  for (int at = threadIdx.x; at < width * pitch; at += blockDim.x) bins[at] = 0;
  __syncthreads();  // the bins are clear

  // Lanes begin at different axes, or an axis of few bins would have them all add to one word.
  const int first_quad = first_axis / 4, quads = (first_axis + n_axes + 3) / 4 - first_quad;
  const int turn = lane_id() % quads;
  visit_line(binned, box, line, edge(slice), edge(slice + 1), queue, [&](int row) {
    const u64* own = binned.positions + (i64)row * binned.quads();
    const int inner_position = __ldg(own + inner / 4) >> inner % 4 * 16 & 0xffff;
    Sum* column = bins + min(inner_position - inner_start, n - 1);
    const Sum added = value(row, channel);
#pragma unroll 2
    for (int k = turn; k < turn + quads; ++k) {
      const u64 four = __ldg(own + first_quad + (k < quads ? k : k - quads));
#pragma unroll
      for (int shift = 0; shift < 64; shift += 16) {
        const u32 at = (u32)(four >> shift & 0xffff) - first;
        if (at < (u32)width) add_to(column + at * pitch, added);
      }
    }
  });
  __syncthreads();  // the bins are full

  for (int at = threadIdx.x; at < width; at += blockDim.x)
    run_along(bins + at * pitch, 1, n, binned.is_nested[inner]);
  __syncthreads();  // the last axis has its cells

  Sum* table = tables.table<Sum>(box, binned) + (i64)channel * box.size + line * n;
  for (int at = threadIdx.x; at < n_axes * n; at += blockDim.x) {
    const int axis = first_axis + at / n, cell = at % n, end = binned.starts[axis + 1];
    const bool is_nested = binned.is_nested[axis];
    Sum total = 0;
    for (int position = binned.starts[axis]; position < end; ++position) {
      total = bins[(position - first) * pitch + cell] + (is_nested ? total : 0);
      Sum* out = table + (i64)position * binned.channels * box.size + cell;
      if (slices == 1) *out = total;
      else if (total) add_to(out, total);
    }
  }
}

// The running sums along the other axes. One warp for each position and channel of a table (y).
template <typename Sum>
DEVICE void run_across_lines(const Binned& binned, const Boxes& tables) {
  if (thread_id() / 32 >= binned.width * binned.channels) return;
  const Box& box = tables.list[blockIdx.y];
  Sum* cells = tables.table<Sum>(box, binned) + thread_id() / 32 * box.size;
  if (lane_id() == 0) cells[box.size - 1] = 0;
  int n_cells = 1;
  for (int slot = 0; slot < 4; ++slot) n_cells *= binned.cells(box.axes[slot]);
#pragma unroll 1
  for (int slot = 2, step = binned.cells(box.axes[3]); slot >= 0 && box.axes[slot]; --slot) {
    const int axis = box.axes[slot], n = binned.cells(axis);
    for (int at = lane_id(); at < n_cells / n; at += 32)
      run_along(cells + at / step * step * n + at % step, step, n, binned.is_nested[axis]);
    step *= n;
    __syncwarp();  // this axis has its cells
  }
}
