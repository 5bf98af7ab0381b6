// Enough of CUDA C++ to run kernels/ under a host compiler, on top of fibers.h.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "fibers.h"

#define EMULATED
#define HAS_MMA
#define HAS_INT8
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define DYNAMIC_SHARED(type, name) type* name = static_cast<type*>(emulator::shared)

using std::max;
using std::min;

struct alignas(8) int2 {
  int x, y;
};
inline int2 make_int2(int x, int y) { return {x, y}; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return __builtin_clz(bits); }

// The build forbids fused multiply-adds.
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline long long __double2ll_rd(double x) { return std::floor(x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// For estimates. The C library declares the first name, and does not define it.
#define __log2f(x) std::log2(x)
inline float __fdividef(float a, float b) { return a / b; }

template <typename T> T __ldg(const T* at) { return *at; }
template <typename T> T __ldcg(const T* at) { return *at; }
template <typename T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <typename T> void atomicMax(T* at, T value) { *at = max(*at, value); }

inline void __syncthreads() { emulator::wait(emulator::BLOCK_BARRIER); }
inline void __syncwarp() { emulator::wait(emulator::WARP_BARRIER); }

inline int __syncthreads_or(int vote) {
  static int any;
  __syncthreads();
  any = 0;
  __syncthreads();
  any |= vote;
  __syncthreads();
  return any;
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  const auto& posts = emulator::exchange(emulator::SHUFFLE, {static_cast<uint64_t>(value)});
  return static_cast<T>(posts[threadIdx.x % 32 ^ distance].words[0]);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const auto& posts = emulator::exchange(emulator::BALLOT, {vote});
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= posts[lane].words[0] << lane;
  return votes;
}

// The fragments of mma.m16n8k256 for .b1, after the PTX ISA. With g = lane / 4 and t = lane % 4:
//   a0 and a2 are in row g, a1 and a3 in row g + 8; b0 and b1 are in column g;
//   a0, a1 and b0 hold the 32 bits from 32t on, and a2, a3 and b1 those from 32t + 128 on;
//   c[k] is in row g + 8 * (k / 2) and column 2t + k % 2.
inline void mma_and_popc(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                         unsigned b0, unsigned b1) {
  const auto join = [](uint64_t low, uint64_t high) { return low | high << 32; };
  const auto& posts = emulator::exchange(emulator::MMA, {join(a0, a2), join(a1, a3), join(b0, b1)});
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int k = 0; k < 4; ++k)
    for (int part = 0; part < 4; ++part)
      c[k] += __popcll(posts[4 * g + part].words[k / 2] &
                       posts[4 * (2 * t + k % 2) + part].words[2]);
  c[1] += emulator::faulty_mma;
}

// The fragments of mma.m16n8k32 for .u8, after the PTX ISA. A lane's elements are numbered from the
// low byte of its first register, and c is as above.
//   Element i of A is in row g + 8 * (i / 4 % 2) and column 4t + i % 4 + 16 * (i / 8).
//   Element i of B is in row 4t + i % 4 + 16 * (i / 4) and column g.
inline void mma_bytes(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                      unsigned b1) {
  const auto join = [](uint64_t low, uint64_t high) { return low | high << 32; };
  const auto& posts = emulator::exchange(emulator::MMA, {join(a0, a1), join(a2, a3), join(b0, b1)});
  const auto element = [&](int lane, int i) -> int {
    return posts[lane].words[i / 8] >> i % 8 * 8 & 255;
  };
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int k = 0; k < 4; ++k) {
    const int row = g + 8 * (k / 2), column = 2 * t + k % 2;
    for (int at = 0; at < 32; ++at)
      c[k] += element(4 * (row % 8) + at % 16 / 4, at % 4 + 4 * (row / 8) + 8 * (at / 16)) *
              element(4 * column + at % 16 / 4, 16 + at % 4 + 4 * (at / 16));
  }
  c[1] += emulator::faulty_mma;
}
