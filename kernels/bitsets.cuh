// The training rows, as `gpuodt.data.bitsets.Bitsets` describes them.
#pragma once
#include "platform.cuh"

struct Data {
  const u64* bits;           // [columns][words]
  const int* segment_start;  // [segments + 1], in words
  const int* segment_class;
  const int* segment_weight;
  int words;
  int segments;
  int classes;

  DEVICE const u64* column(int number) const { return bits + (i64)number * words; }
};
