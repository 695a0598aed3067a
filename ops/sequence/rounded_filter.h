// A convolution in bfloat16 or in int8. Each window, tap after tap, is a row of a product: of its
// left factor or, if the convolution is transposed, of its result.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "lode/framework/kernel.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/sequence/grid.h"

namespace lode::internal {

// Its members do what those of `Filter` do.
class RoundedFilter {
 public:
  // Whether `weight`, [outputs, inputs / groups, taps...], is multiplied in one of those
  // precisions.
  static bool Suits(const Operand& weight, int64_t groups, bool transposed);

  // `weight` must outlive this.
  RoundedFilter(const Operand& weight, int64_t groups);

  void Forward(const Grid& grid, View<const float> x, const float* bias, View<float> y,
               int64_t top) const;
  void Backward(const Grid& grid, View<const float> x, View<const float> dy,
                const GradientView<float>& dx, const GradientView<float>& dw,
                const GradientView<float>& db) const;

  void ForwardTransposed(const Grid& grid, View<const float> x, const float* bias,
                         View<float> y) const;
  void BackwardTransposed(const Grid& grid, View<const float> x, View<const float> dy,
                          const GradientView<float>& dx, const GradientView<float>& dw) const;

 private:
  // Is given a group, and its unfolded windows for the results from `first` on.
  using OnWindows = absl::FunctionRef<void(int64_t group, int64_t first, View<float> windows)>;

  // A group's factor, which takes windows to results or, `transposed`, results to windows.
  Factor<float> WeightsOf(int64_t group, bool transposed = false) const;
  // A group's columns of as many results, from `first` on, as there are `windows`.
  template <class T>
  View<T> PartOf(View<T> results, int64_t group, int64_t first, View<float> windows) const {
    return results.Rows(first, first + windows.rows).Cols(group * outputs_, (group + 1) * outputs_);
  }
  // The rows that are unfolded at a time.
  int64_t ChunkRows(const Grid& grid) const;
  int64_t Cycles() const;  // For one window, roughly.

  // Copies one group's columns of the windows in the rows [begin, end) to `out`.
  void Unfold(const Grid& grid, View<const float> x, int64_t group, int64_t begin, int64_t end,
              View<float> out) const;
  // Calls `take`, in parallel, on the windows of `x` in so many `rows` from `top` on.
  void Gather(const Grid& grid, View<const float> x, int64_t top, int64_t rows,
              OnWindows take) const;
  // Adds the windows of so many `rows`, which `make` writes, to the cells that they cover.
  void Scatter(const Grid& grid, int64_t rows, View<float> cells, OnWindows make) const;
  // Given the factor that is not unfolded.
  void WeightGradient(const Grid& grid, View<const float> cells, View<const float> results,
                      bool transposed, const GradientView<float>& dw) const;

  const Operand* weight_;
  int64_t groups_;
  int64_t outputs_, inputs_;  // Of one group.
  Buffer spare_;
  View<const float> by_tap_;
};

}  // namespace lode::internal
