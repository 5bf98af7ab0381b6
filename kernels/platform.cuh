// Word types, warp helpers, and the constructs that the CPU emulator must supply itself.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define ALL_LANES 0xffffffffu

#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

#ifndef EMULATED

#define DYNAMIC_SHARED(type, name) extern __shared__ type name[]

// Earlier cards lack the instruction, and later ones expand it into about a hundred others.
#if __CUDA_ARCH__ >= 800 && __CUDA_ARCH__ <= 900
#define HAS_MMA

// c[16][8] += popcount(a[16][256 bits] & b[8][256 bits]). All 32 lanes must call it together.
DEVICE void mma_and_popc(int (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#if __CUDA_ARCH__ >= 800
#define HAS_INT8

// c[16][8] += a[16][32 bytes] * b[8][32 bytes]. All 32 lanes must call it together.
DEVICE void mma_bytes(int (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#endif

DEVICE int lane_id() { return threadIdx.x % 32; }

DEVICE i64 thread_id() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

template <typename T>
DEVICE T warp_sum(T value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

DEVICE i64 warp_min(i64 value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

struct Least {
  i64 value;
  int at;

  DEVICE void offer(Least other) {
    if (other.value < value || (other.value == value && other.at < at)) *this = other;
  }
};

// The first least value(at) in [low, high), for all lanes. An empty range gives a huge one at 0.
template <typename Value>
DEVICE Least warp_first_least(int low, int high, Value value) {
  constexpr i64 HUGE_VALUE = 1ll << 62;
  Least own = {HUGE_VALUE, 0};
  for (int at = low + lane_id(); at < high; at += 32) own.offer({value(at), at});
  const i64 least = warp_min(own.value);
  return {least, (int)warp_min(own.value == least ? own.at : HUGE_VALUE)};
}

// The last index in [low, high) whose key is at most `value`. Keys ascend from one that qualifies.
template <typename Key>
DEVICE int last_at_most(int value, int low, int high, Key key) {
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (key(middle) <= value) low = middle;
    else high = middle;
  }
  return low;
}
