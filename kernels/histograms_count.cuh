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

// From the `n` bins along an axis to its cells, or back.
template <bool BACK, typename Sum>
DEVICE void run_along(Sum* bins, int n, bool is_nested) {
  Sum total = 0;
  in_steps<4>(n - 1, [&](auto step) {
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
  *bins += BACK ? -total : total;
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

// Write out a line whose third axis has its `n` cells. Along each of the first two axes it lacks
// the sums of so many `earlier` lines, which lie `plane` or `n` apart. The same thread wrote them.
template <typename Sum>
DEVICE void write_line(const Binned& binned, int first_axis, int n_axes, const Sum* bins, int n,
                       Sum* line, i64 stride, int plane, int2 earlier) {
  const int first = binned.starts[first_axis], pitch = n | 1;
  for (int at = threadIdx.x; at < n_axes * n; at += blockDim.x) {
    const int axis = first_axis + at / n, start = binned.starts[axis];
    const bool is_nested = binned.is_nested[axis];
    const Sum* bin = bins + (start - first) * pitch + at % n;
    Sum *out = line + start * stride + at % n, total = 0;
    in_steps<4>(binned.tests(axis), [&](auto step) {
      Sum sums[step.N];
#pragma unroll
      for (int k = 0; k < step.N; ++k, bin += pitch)
        sums[k] = total = *bin + (is_nested ? total : 0);
#pragma unroll 1
      for (int p = 0; p <= earlier.x; ++p)
#pragma unroll 1
        for (int q = !p; q <= earlier.y; ++q)
#pragma unroll
          for (int k = 0; k < step.N; ++k)
            sums[k] += (p && q ? -1 : 1) * out[k * stride - (p * plane + q * n)];
#pragma unroll
      for (int k = 0; k < step.N; ++k, out += stride) *out = sums[k];
    });
  }
}

// One block for each bin (x), range of axes in `tiles` (y), and channel and slice of its rows (z).
template <typename Sum, typename Value>
DEVICE void count_lines(const Binned& binned, const Boxes& tables, const int* tiles, Value value) {
  DYNAMIC_SHARED(u64, memory);
  int* queue = (int*)memory + threadIdx.x / 32 * QUEUE_ROWS;
  Sum* bins = (Sum*)((int*)memory + blockDim.x / 32 * QUEUE_ROWS);  // [position - first][pitch]

  const Box& box = tables.holding(blockIdx.x);
  const int bin = blockIdx.x - box.first, inner = box.axes[2], inner_start = binned.starts[inner];
  const int n = binned.cells(inner), pitch = n | 1;  // odd, so that neither way meets a bank twice
  const int first_axis = tiles[blockIdx.y], n_axes = tiles[blockIdx.y + 1] - first_axis;
  const int first = binned.starts[first_axis], width = binned.starts[first_axis + n_axes] - first;
  const int channel = blockIdx.z / tables.slices, slice = blockIdx.z % tables.slices;
  const int* span = binned.spans + 2 * channel;
  const auto edge = [&](i64 at) { return span[0] + (span[1] - span[0]) * at / tables.slices; };
  const int low = edge(slice), high = edge(slice + 1);

  // Lanes begin at different axes, or an axis of few bins would have them all add to one word.
  const int first_quad = first_axis / 4, quads = (first_axis + n_axes + 3) / 4 - first_quad;
  const int turn = lane_id() % quads;
  const auto add_row = [&](int row) {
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
  };

  const int n_first = binned.cells(box.axes[0]), n_second = binned.cells(box.axes[1]);
#pragma unroll 1
  for (int line = 0; line < n_first * n_second; ++line) {
    const int u = line / n_second, v = line % n_second;
    // Along a nested second axis, a line adds to the bins of the one before it.
    const bool goes_on = binned.is_nested[box.axes[1]], is_nested = binned.is_nested[inner];
    if (goes_on && v) {
      for (int at = threadIdx.x; at < width; at += blockDim.x)
        run_along<true>(bins + at * pitch, n, is_nested);
    } else {
      for (int at = threadIdx.x; at < width * pitch; at += blockDim.x) bins[at] = 0;
    }
    __syncthreads();  // the bins are ready

    const auto mask = [&](int axis, int at) { return axis ? binned.mask(axis, at) : nullptr; };
    const u64* masks[] = {mask(box.axes[0], u), mask(box.axes[1], v), mask(box.axes[3], bin)};
    visit_rows(masks, low, high, queue, add_row);
    __syncthreads();  // the bins are full

    for (int at = threadIdx.x; at < width; at += blockDim.x)
      run_along<false>(bins + at * pitch, n, is_nested);
    __syncthreads();  // the third axis has its cells

    // The last cell of an exclusive axis takes in all the others.
    const int2 earlier = make_int2(binned.is_nested[box.axes[0]] ? u > 0 : u * (u == n_first - 1),
                                   goes_on ? 0 : v * (v == n_second - 1));
    Sum* table = tables.table<Sum>(box, binned) + (i64)blockIdx.z * box.size;
    write_line(binned, first_axis, n_axes, bins, n, table + (bin * n_first * n_second + line) * n,
               (i64)gridDim.z * box.size, n_second * n, earlier);
    __syncthreads();  // the line is out
  }
}
