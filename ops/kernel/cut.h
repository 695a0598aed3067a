// How a product is shared among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lode/framework/threads.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal {

// Multiply-adds that a core does in a cycle, roughly.
constexpr int64_t kPerCycle = 16;

// A result's blocks, for tasks. It is cut along its longer side, so that what every task reads
// again is the smaller operand.
class Cut {
 public:
  Cut(int64_t rows, int64_t cols, int64_t depth, int64_t row_unit)
      : rows_(rows),
        cols_(cols),
        by_rows_(rows >= cols || cols <= kColUnit),
        unit_(by_rows_ ? row_unit : kColUnit),
        units_(((by_rows_ ? rows : cols) + unit_ - 1) / unit_),
        parts_(units_),
        cycles_(std::max<int64_t>(rows, 2) * std::max(cols, simd::kPanel) * depth / kPerCycle) {}

  // Makes the blocks at least this tall, if that leaves one for each thread. False if it does not.
  bool MakeTall(int64_t least) {
    if (!by_rows_) return rows_ >= least;
    const int threads = ThreadCount();
    if (rows_ < least * threads) return false;
    parts_ = rows_ / least / threads * threads;
    return true;
  }

  // Calls `part(row, row_end, col, col_end)` for each block.
  template <class Part>
  void ForBlocks(const Part& part) const {
    ParallelFor(parts_, cycles_ / std::max<int64_t>(parts_, 1), [&](int64_t first, int64_t last) {
      const int64_t begin = first * units_ / parts_ * unit_;
      const int64_t end = last * units_ / parts_ * unit_;
      by_rows_ ? part(begin, std::min(end, rows_), 0, cols_)
               : part(0, rows_, begin, std::min(end, cols_));
    });
  }

 private:
  static constexpr int64_t kColUnit = 4 * simd::kPanel;

  int64_t rows_;
  int64_t cols_;
  bool by_rows_;
  int64_t unit_;
  int64_t units_;
  int64_t parts_;
  int64_t cycles_;
};

}  // namespace lode::internal
