// A convolution in bfloat16 or in int8. Each window, tap after tap, is a row of a product.
#pragma once

#include <cstdint>

#include "lode/framework/kernel.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/sequence/windows.h"

namespace lode::internal {

// Its members do what those of `Filter` do.
class RoundedFilter {
 public:
  // Whether `weight`, [outputs, inputs / groups, size], is multiplied in one of those precisions.
  static bool Suits(const Operand& weight, int64_t groups);

  // `weight` must outlive this.
  RoundedFilter(const Operand& weight, int64_t groups);

  void Forward(const Windows& windows, View<const float> x, const float* bias, View<float> y,
               int64_t top) const;
  void Slide(const WindowOptions& options, View<const float> x, const float* bias,
             View<float> y) const;

  void Backward(const Windows& windows, View<const float> x, View<const float> dy,
                const GradientView<float>& dx, const GradientView<float>& dw,
                const GradientView<float>& db) const;

 private:
  Factor<float> WeightsOf(int64_t group) const;
  // The windows that are unfolded at a time.
  int64_t ChunkRows() const;
  int64_t Cycles() const;  // For one window, roughly.

  // Copies one group's columns of the windows from `first` on to the rows of `out`.
  void Unfold(const Windows& windows, View<const float> x, int64_t group, int64_t first,
              View<float> out) const;
  // `Forward`, on one thread.
  void Convolve(const Windows& windows, View<const float> x, const float* bias, View<float> y,
                int64_t top) const;
  void InputGradient(const Windows& windows, View<const float> dy,
                     const GradientView<float>& dx) const;
  void WeightGradient(const Windows& windows, View<const float> x, View<const float> dy,
                      const GradientView<float>& dw, const GradientView<float>& db) const;

  const Operand* weight_;
  int64_t groups_;
  int64_t outputs_, inputs_;  // Of one group.
  int64_t size_;
  int64_t depth_;  // The elements of a window.
  Buffer spare_;
  const float* by_tap_;  // The weights, [outputs, size, inputs / groups].
};

}  // namespace lode::internal
