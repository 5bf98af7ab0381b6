// Sums of row statistics. They are whole numbers, so 64-bit integers add them exactly in any order,
// and at full speed on cards whose FP64 is slow.
#pragma once
#include "layout.cuh"

// Channels `first` to `first + size` of the statistics.
struct Statistics {
  const i64* values;  // [64 * words of the data][stride]
  int stride;
  int first;
  int size;
};

// A `Table` of sums. A warp takes one row, so columns are the fastest axis.
struct SumTable {
  i64* cells;  // [slab][rows][channels][columns]
  int first;
  int rows;
  int columns;
  int channels;

  DEVICE i64* row(i64 slab, int number) const {
    return cells + (slab * rows + (number - first)) * channels * columns;
  }
};
