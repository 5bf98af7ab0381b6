// One thread finds the best stump of each cover that its one, two or three tests cut out, and
// credits the cells above them. Bits 0, 1 and 2 of a cover's number are the answers to i, b and a.
#pragma once
#include "layout.cuh"

// The rows of lower order. Where all pairs fit in memory, `heads` and `band` are the same table.
struct Lower {
  Table singles;  // every (0, 0, i)
  Table heads;    // the pairs that begin with a root of the launch
  Table band;     // the pairs (b, i) of the launch
};

// A thread's own row of counts, in global or shared memory, from its first column at hand.
struct OwnRow {
  const int2* cells;
  int channel_pairs;
  int stride;
};

template <int ORDER, bool SIGNED>
struct Selector {
  static constexpr int COVERS = 1 << ORDER;
  static constexpr int OWN = COVERS - 1;

  const int parent = blockIdx.z;
  const int channels, channel_pairs, min_leaf;
  int position[3];
  const int2* subset[OWN];  // the row of each proper subset of the tests
  int stride[OWN];
  // Signed: the extremes of the passing side. By class: the best score, and the cover's rows.
  int high[COVERS] = {}, low[COVERS] = {};
  int stump[COVERS], size[COVERS];

  DEVICE Selector(const Lower& lower, Triple triple, int n, int min_leaf)
      : channels(lower.singles.channels), channel_pairs(lower.singles.columns / 2),
        min_leaf(min_leaf), position{triple.i, triple.b, triple.a} {
#pragma unroll
    for (int s = 0; s < OWN; ++s) {
      const Table& table = !is_pair(s) ? lower.singles : s == 3 ? lower.band : lower.heads;
      subset[s] = table.row(parent, subset_row(s, triple, n));
      stride[s] = table.rows;
    }
    if constexpr (!SIGNED) leaves(stump, size);
  }

  // Try the splits on `pairs` pairs of columns, from pair `first` on.
  DEVICE void scan(const OwnRow& own, int first, int pairs) {
    if constexpr (SIGNED) {
#pragma unroll 2
      for (int k = 0; k < pairs; ++k) {
        int even[COVERS], odd[COVERS];
        passing(own, 0, first, k, even, odd);
#pragma unroll
        for (int s = 0; s < COVERS; ++s) {
          high[s] = max(high[s], max(even[s], odd[s]));
          low[s] = min(low[s], min(even[s], odd[s]));
        }
      }
    } else {
#pragma unroll 1
      for (int k = 0; k < pairs; ++k) scan_classes(own, first, k);
    }
  }

  // Each of the tests in turn heads a subtree, in the cells that the others cut out.
  DEVICE void credit(const Scores<int>& scores) {
    int leaf[COVERS];
    if constexpr (SIGNED) {
      totals(0, leaf);
#pragma unroll
      for (int s = 0; s < COVERS; ++s) {
        stump[s] = max(abs(leaf[s]), max(2 * high[s] - leaf[s], leaf[s] - 2 * low[s]));
        leaf[s] = abs(leaf[s]);
      }
    } else {
      leaves(leaf, size);
    }
#pragma unroll
    for (int head = 0; head < ORDER; ++head) {
      const int first = head == 2 ? 1 : 2, second = head == 0 ? 1 : 0;
#pragma unroll
      for (int no = 0; no < COVERS; ++no) {
        if (no >> head & 1) continue;
        const int yes = no | 1 << head;
        const int path = no | (7 - OWN);  // a missing test is position 0, which all rows pass
        const int answers = (path >> first & 1) * 2 + (path >> second & 1);
        const auto offer = [&](int size, int score) {
          int& cell = scores.cell(parent, size, answers, position[first], position[second]);
          // Cells only rise, so a stale read costs no more than a needless atomic.
          if (score >= __ldcg(&cell)) atomicMax(&cell, score + 1);
          if (ORDER == 1 && score >= 0)
            atomicMax(scores.top + parent * scores.sizes + size,
                      (u64)(score + 1) << 32 | ~(u32)position[0]);
        };
        offer(scores.sizes - 1, stump[no] + stump[yes]);
        if (scores.sizes == 1) continue;
        offer(1, leaf[no] + leaf[yes]);
        offer(2, max(leaf[no] + stump[yes], stump[no] + leaf[yes]));
      }
    }
  }

  // After `credit`, which completes the stumps.
  DEVICE void keep(const Children& children, int n) const {
    if (!children.stumps) return;
    const int rank = triples_after(position[2], n) + pair_rank(position[1], position[0], n);
#pragma unroll
    for (int s = 0; s < COVERS; ++s) children.stump(parent, s, rank) = stump[s];
  }

 private:
  DEVICE int2 load(int s, int channel, int pair) const {
    return __ldg(subset[s] + (i64)(channel * channel_pairs + pair) * stride[s]);
  }

  // The weight of each cover that passes the even and the odd column of a pair.
  DEVICE void passing(const OwnRow& own, int channel, int first, int k, int (&even)[COVERS],
                      int (&odd)[COVERS]) const {
#pragma unroll
    for (int s = 0; s < COVERS; ++s) {
      const int2 two = s < OWN ? load(s, channel, first + k)
                               : own.cells[(i64)(channel * own.channel_pairs + k) * own.stride];
      even[s] = two.x, odd[s] = two.y;
    }
    separate(even);
    separate(odd);
  }

  // Column 0 holds a row's total. The own total is also the first test's column in the row of the
  // other tests, which is at hand whichever columns are being scanned.
  DEVICE void totals(int channel, int (&total)[COVERS]) const {
#pragma unroll
    for (int s = 0; s < OWN; ++s) total[s] = load(s, channel, 0).x;
    const int2 two = load(OWN / 2, channel, position[ORDER - 1] / 2);
    total[OWN] = position[ORDER - 1] % 2 ? two.y : two.x;
    separate(total);
  }

  DEVICE void leaves(int (&leaf)[COVERS], int (&rows)[COVERS]) const {
#pragma unroll
    for (int s = 0; s < COVERS; ++s) leaf[s] = rows[s] = 0;
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel) {
      int total[COVERS];
      totals(channel, total);
#pragma unroll
      for (int s = 0; s < COVERS; ++s) leaf[s] = max(leaf[s], total[s]), rows[s] += total[s];
    }
#pragma unroll
    for (int s = 0; s < COVERS; ++s)
      if (rows[s] < min_leaf) leaf[s] = -ILLEGAL;
  }

  DEVICE void scan_classes(const OwnRow& own, int first, int k) {
    int yes[2][COVERS] = {}, no[2][COVERS] = {}, passed[2][COVERS] = {};
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel) {
      int total[COVERS], counts[2][COVERS];
      totals(channel, total);
      passing(own, channel, first, k, counts[0], counts[1]);
#pragma unroll
      for (int at = 0; at < 2 * COVERS; ++at) {
        const int j = at / COVERS, s = at % COVERS;
        yes[j][s] = max(yes[j][s], counts[j][s]);
        no[j][s] = max(no[j][s], total[s] - counts[j][s]);
        passed[j][s] += counts[j][s];
      }
    }
#pragma unroll
    for (int at = 0; at < 2 * COVERS; ++at) {
      const int j = at / COVERS, s = at % COVERS;
      if (min(passed[j][s], size[s] - passed[j][s]) >= min_leaf)
        stump[s] = max(stump[s], yes[j][s] + no[j][s]);
    }
  }
};
