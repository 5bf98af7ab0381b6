// Counts into a table: the lower orders, and the triples of covers too long for the fused kernel.
#include "count.cuh"

constexpr int COUNT_THREADS = 256;
constexpr int COUNT_TILES = 8;

// blockIdx.x runs over blocks of rows, then of columns, then over slices of the cover. The eight
// warps of a block read the same columns, so most of their loads hit L1. With more than one slice
// the table must start at zero.
template <int METHOD>
DEVICE void count_table(const Parents& parents, const Channels& channels, const Rows& rows,
                        int slice_chunks, const Table& table) {
  const int row_blocks = (rows.last - rows.first + COUNT_THREADS - 1) / COUNT_THREADS;
  const int column_blocks = (table.columns + 8 * COUNT_TILES - 1) / (8 * COUNT_TILES);
  const int first = rows.first + blockIdx.x % row_blocks * COUNT_THREADS + threadIdx.x / 32 * 32;
  const int column = blockIdx.x / row_blocks % column_blocks * 8 * COUNT_TILES;
  const int low = blockIdx.x / row_blocks / column_blocks * slice_chunks;
  const int n = parents.n_tests[blockIdx.z], end = rows.end(n);
  const int tiles = (min(n, table.columns) - column + 7) / 8;
  if (first >= end || tiles <= 0) return;

  WarpCounter<METHOD, COUNT_TILES> counter(rows, first, end, n);
  for (int channel = 0; channel < channels.size; ++channel) {
    counter.count(parents, channels, channel, column, tiles, low, low + slice_chunks);
    int2* out = table.row(launch_slab(), first) +
                (i64)(channel * table.columns + column) / 2 * table.rows;
    counter.store(tiles, [&](int row, int pair, int2 sums) {
      if (first + row >= end) return;
      int2* cell = out + (i64)pair * table.rows + row;
      if (slice_chunks >= parents.chunks) {
        *cell = sums;
      } else if (sums.x | sums.y) {
        atomicAdd(&cell->x, sums.x);
        atomicAdd(&cell->y, sums.y);
      }
    });
  }
}

#define COUNT_KERNEL(name, METHOD, BLOCKS)                                                 \
  KERNEL(COUNT_THREADS, BLOCKS)                                                            \
  name(Parents parents, Channels channels, Rows rows, int slice_chunks, Table table) {     \
    count_table<METHOD>(parents, channels, rows, slice_chunks, table);                     \
  }

COUNT_KERNEL(count_popc, POPC, 2)
#ifdef HAS_MMA
COUNT_KERNEL(count_mma, ONE_BIT, 2)
#endif
#if defined(HAS_INT8) && __CUDA_ARCH__ < 900
COUNT_KERNEL(count_int8, INT8, 1)  // these cards would spill with the 128 registers of two blocks
#elif defined(HAS_INT8)
COUNT_KERNEL(count_int8, INT8, 2)
#endif
