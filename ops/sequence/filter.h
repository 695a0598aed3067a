// The arithmetic of a convolution, wherever its windows lie.
#pragma once

#include <cstdint>

#include "lode/autograd/tangent.h"
#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/ops/sequence/grid.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/terms.h"

namespace lode::internal {

// Its matrices have a row for each cell; see grid.h. Vectors run across one group's outputs, in a
// product, or across the groups: whichever are more.
template <class T>
class Filter {
 public:
  // `weight` is [outputs, inputs / groups, taps...], and must outlive this.
  Filter(const Operand& weight, int64_t groups);

  // Sets `y` to the results of the rows from `top` on. `bias` may be null.
  void Forward(const Grid& grid, View<const T> x, const T* bias, View<T> y, int64_t top) const {
    Apply(grid, x, bias, y, false, top);
  }
  // The same bits, on one thread, for rows with no height whose windows start at row 0 of `x` and
  // lie within it.
  void Slide(const WindowOptions& options, View<const T> x, const T* bias, View<T> y) const;
  // Gives each gradient that is wanted.
  void Backward(const Grid& grid, View<const T> x, View<const T> dy, const GradientView<T>& dx,
                const GradientView<T>& dw, const GradientView<T>& db) const {
    if (dx) Transposed().Spread(grid, dy, nullptr, dx, dx.add());
    WeightGradient(grid, x, dy, dw, db);
  }

  // The same two for the transposed convolution, whose `x` has the grid's results.
  void ForwardTransposed(const Grid& grid, View<const T> x, const T* bias, View<T> y) const {
    Transposed().Spread(grid, x, bias, y, false);
  }
  void BackwardTransposed(const Grid& grid, View<const T> x, View<const T> dy,
                          const GradientView<T>& dx, const GradientView<T>& dw) const {
    if (dx) Apply(grid, dy, nullptr, dx, dx.add());
    WeightGradient(grid, dy, x, dw, {});
  }

 private:
  // That of the bias too, if it is wanted, while `dy` is in cache.
  void WeightGradient(const Grid& grid, View<const T> x, View<const T> dy,
                      const GradientView<T>& dw, const GradientView<T>& db) const;

  // The filter that takes gradients back: inputs and outputs change places.
  Filter Transposed() const;
  // For one window, roughly.
  int64_t Cycles() const;
  // The rows, of so many windows each, whose taps are looked up together.
  int64_t ChunkRows(int64_t windows) const;

  // The kernels' order of the weights, with a product's outputs in panels of `panel`. Calls
  // `body(index, place)` with each one's index in the operand and its place among `Places(panel)`.
  template <class Body>
  void ForWeights(int64_t panel, const Body& body) const;
  int64_t Places(int64_t panel) const;
  const T* Packed(Buffer& spare) const;

  // out = start + the windows `terms`, filtered by `taps` of the taps from `tap` on.
  void Sum(const T* packed, int64_t tap, int64_t taps, const simd::Terms<T>& terms,
           const simd::Source<T>& start, const View<T>& out) const;
  // Calls `body(packed, x, start, y)` with columns in the order that `Sum` takes and gives.
  template <class Body>
  void InOrder(View<const T> x, const T* bias, View<T> y, bool add, const Body& body) const;
  void Apply(const Grid& grid, View<const T> x, const T* bias, View<T> y, bool add,
             int64_t top = 0) const;
  // For a transposed filter: gives each cell of `y` what the grid's results `x` would read there.
  void Spread(const Grid& grid, View<const T> x, const T* bias, View<T> y, bool add) const;

  // The weights' gradient is cut into parts, for tasks. Writes one's sum over some windows to its
  // places in `sums`, or adds it.
  Filter ForParts() const;  // Itself or, with few inputs, one that has whole windows as its inputs.
  int64_t Parts() const;
  void SumPart(int64_t part, const simd::Terms<T>& terms, View<const T> dy, T* sums,
               bool add) const;

  const Operand* weight_;
  int64_t groups_;
  int64_t outputs_, inputs_;  // Of one group.
  int64_t size_;
  bool across_;  // Whether vectors run across the groups, so that the group is the last axis.
  bool transposed_ = false;
};

// A weight [outputs, inputs, taps...] as [outputs, taps, inputs]. That lives as long as its storage
// or, failing that, `spare`.
template <class T>
View<const T> ByTap(const Operand& weight, Buffer& spare);

// The forward-mode rule of an op that multiplies operand 0 by operand 1, and may add operand 2.
Tensor FilterTangent(const Tangents& t);

}  // namespace lode::internal
