// Counting and selection of triples in one kernel: their counts never reach global memory.
#include "count.cuh"
#include "select.cuh"

constexpr int FUSED_THREADS = 128;
constexpr int TILE_STRIDE = 36;  // 32 rows, and 4 more so that the stores avoid bank conflicts

// One warp per 32 triples. A few columns at a time, it turns its counts from the MMA's layout into
// one row per lane, through a tile of shared memory that no other warp touches.
template <int METHOD, bool SIGNED>
DEVICE void count_and_select(const Parents& parents, const Channels& channels, const Rows& rows,
                             const Lower& lower, const Scores<int>& scores) {
  constexpr int TILES = SIGNED ? 4 : 2, PAIRS = 4 * TILES;
  DYNAMIC_SHARED(int2, block_tiles);  // [warps][channels][PAIRS][TILE_STRIDE]
  const int n_channels = SIGNED ? 1 : channels.size;
  int2* tile = block_tiles + threadIdx.x / 32 * n_channels * PAIRS * TILE_STRIDE;
  const int n = parents.n_tests[blockIdx.z], end = rows.end(n);
  const int first = rows.first + thread_id() / 32 * 32;
  if (first >= end || scores.children.skips(rows.root)) return;

  WarpCounter<METHOD, TILES> counter(rows, first, end, n);
  const Triple triple = rows.triple(min(first + lane_id(), end - 1), n);
  Selector<3, SIGNED> selector(lower, triple, n, scores.min_leaf);
  for (int column = 0; column < n; column += 8 * TILES) {
    const int tiles = (n - column + 7) / 8;
    for (int channel = 0; channel < n_channels; ++channel) {
      counter.count(parents, channels, channel, column, tiles, 0, parents.chunks);
      counter.store(tiles, [&](int row, int pair, int2 sums) {
        tile[(channel * PAIRS + pair) * TILE_STRIDE + row] = sums;
      });
    }
    __syncwarp();  // the tile is full
    selector.scan({tile + lane_id(), PAIRS, TILE_STRIDE}, column / 2,
                  min(PAIRS, (n - column + 1) / 2));
    __syncwarp();  // the tile is free
  }
  if (first + lane_id() < end) {
    selector.credit(scores);
    selector.keep(scores.children, n);
  }
}

// Four blocks to a multiprocessor leave 128 registers a thread, which suffice on sm_90 alone.
#if __CUDA_ARCH__ == 900
#define SIGNED_BLOCKS 4
#else
#define SIGNED_BLOCKS 3
#endif

#define FUSED_KERNEL(name, METHOD, SIGNED)                                               \
  KERNEL(FUSED_THREADS, SIGNED ? SIGNED_BLOCKS : 3)                                      \
  name(Parents parents, Channels channels, Rows rows, Lower lower, Scores<int> scores) { \
    count_and_select<METHOD, SIGNED>(parents, channels, rows, lower, scores);            \
  }

FUSED_KERNEL(fused_popc_signed, POPC, true)
FUSED_KERNEL(fused_popc_classes, POPC, false)
#ifdef HAS_MMA
FUSED_KERNEL(fused_mma_signed, ONE_BIT, true)
FUSED_KERNEL(fused_mma_classes, ONE_BIT, false)
#endif
#ifdef HAS_INT8
FUSED_KERNEL(fused_int8_signed, INT8, true)
FUSED_KERNEL(fused_int8_classes, INT8, false)
#endif
