// One warp counts 32 rows against up to 8 * TILES columns, by one-bit MMA, int8 MMA or __popc.
//
// All variants keep the sums as the MMAs lay them out. With g = lane / 4 and t = lane % 4, a lane
// holds rows g, g + 8, g + 16 and g + 24, and columns 2t and 2t + 1 of each tile of 8.
#pragma once
#include "layout.cuh"

enum { POPC, ONE_BIT, INT8 };

template <int METHOD, int TILES>
struct WarpCounter {
  int a, b[4], i[4];  // the positions of this lane's rows, as word offsets into a chunk
  int sums[2][TILES][4];

  // Rows past the end repeat the last one, since every lane must take part in an MMA.
  DEVICE WarpCounter(const Rows& rows, int first, int end, int n) {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Triple triple = rows.triple(min(first + lane_id() / 4 + 8 * r, end - 1), n);
      a = triple.a * CHUNK_WORDS, b[r] = triple.b * CHUNK_WORDS, i[r] = triple.i * CHUNK_WORDS;
    }
  }

  // Count one channel over the chunks from `low` to `high`, for `tiles` tiles from `column` on.
  DEVICE void count(const Parents& parents, const Channels& channels, int channel, int column,
                    int tiles, int low, int high) {
    const int parent = blockIdx.z, stride = parents.columns * CHUNK_WORDS;
    each_sum([](int& sum) { sum = 0; });
    for (int at = channels.start[channel]; at < channels.start[channel + 1]; ++at) {
      const int2 step = channels.steps[at];
      const int2 span = parents.spans[(i64)parent * parents.segments + step.x];
      const int first = max(span.x, low);
      const int words = min(span.y + (span.x - first) * CHUNK_WORDS, (high - first) * CHUNK_WORDS);
      const u64* bits = parents.chunk(parent, first);
      if constexpr (METHOD != POPC) {
#pragma unroll 1
        for (int word = 0; word < words; word += CHUNK_WORDS, bits += stride)
          add_chunk(bits + lane_id() % 4, column, tiles);
      } else {
#pragma unroll 1
        for (int word = 0; word < words; ++word)
          add_word(bits + (i64)(word / CHUNK_WORDS) * stride + word % CHUNK_WORDS, column, tiles);
      }
      if (step.y != 1) each_sum([&](int& sum) { sum *= step.y; });
    }
  }

  // Call put(row, column / 2, two sums) for this lane's share, numbered within the warp's block.
  template <typename Put>
  DEVICE void store(int tiles, Put put) const {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (tile >= tiles) break;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const int* two = &sums[r / 2][tile][r % 2 * 2];
        put(lane_id() / 4 + 8 * r, 4 * tile + lane_id() % 4, make_int2(two[0], two[1]));
      }
    }
  }

 private:
  template <typename Change>
  DEVICE void each_sum(Change change) {
#pragma unroll
    for (int k = 0; k < 8 * TILES; ++k) change(sums[k / (4 * TILES)][k / 4 % TILES][k % 4]);
  }

  DEVICE void load_rows(const u64* bits, u64 (&row)[4]) const {
    const u64 root = __ldg(bits + a);
#pragma unroll
    for (int r = 0; r < 4; ++r) row[r] = root & __ldg(bits + b[r]) & __ldg(bits + i[r]);
  }

  // The order of the 256 bits is free as long as both operands share it. So lane t feeds 64-bit
  // word t, and a warp's load of one tile is 256 consecutive bytes.
  DEVICE void add_chunk(const u64* bits, int column, int tiles) {
    u64 row[4], test[TILES];
    load_rows(bits, row);
    bits += (column + lane_id() / 4) * CHUNK_WORDS;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
      test[tile] = tile < tiles ? __ldg(bits + 8 * tile * CHUNK_WORDS) : 0;
    if constexpr (METHOD == ONE_BIT) {
      multiply(row, test, tiles, [](u64 word) { return word; });
    } else {
      // Each step takes one bit of every byte, as a byte of its own.
#pragma unroll 2
      for (int bit = 0; bit < 8; ++bit)
        multiply(row, test, tiles, [&](u64 word) { return word >> bit & 0x0101010101010101ull; });
    }
  }

  // Both instructions take a lane's 64 bits of a row or a column in the same registers.
  template <typename Operand>
  DEVICE void multiply(const u64 (&row)[4], const u64 (&test)[TILES], int tiles, Operand operand) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (tile >= tiles) break;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        [[maybe_unused]] const u64 upper = operand(row[2 * half]), b = operand(test[tile]),
                                   lower = operand(row[2 * half + 1]);
#ifdef HAS_MMA
        if constexpr (METHOD == ONE_BIT)
          mma_and_popc(sums[half][tile], upper, lower, upper >> 32, lower >> 32, b, b >> 32);
#endif
#ifdef HAS_INT8
        if constexpr (METHOD == INT8)
          mma_bytes(sums[half][tile], upper, lower, upper >> 32, lower >> 32, b, b >> 32);
#endif
      }
    }
  }

  DEVICE void add_word(const u64* bits, int column, int tiles) {
    u64 row[4];
    load_rows(bits, row);
    bits += (column + lane_id() % 4 * 2) * CHUNK_WORDS;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (tile >= tiles) break;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const u64 test = __ldg(bits + (8 * tile + side) * CHUNK_WORDS);
#pragma unroll
        for (int r = 0; r < 4; ++r) sums[r / 2][tile][r % 2 * 2 + side] += __popcll(row[r] & test);
      }
    }
  }
};
