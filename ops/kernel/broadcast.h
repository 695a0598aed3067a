// NumPy's broadcasting, for elementwise kernels.
#pragma once

#include <array>
#include <optional>

#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/narrow.h"
#include "lode/ops/simd/nest.h"

namespace lode::internal {

// The rule of an op that broadcasts all its operands; it leaves dtypes to the caller. Throws if an
// axis 0 that has sequences would move or stretch.
void InferBroadcast(Rule& rule, std::optional<DType> output_dtype = {});

// How the operands of a kernel call, at most three, spread over output 0. It cuts the output into
// planes: matrices along whose rows and columns each operand either moves or stays in place.
class Broadcast {
 public:
  class Plane {
   public:
    // Operand `i`, to be read with the plane's rows and columns.
    template <class T>
    simd::Source<T> in(int i) const {
      return {static_cast<const T*>(all_.call_.in(i).data) + firsts_[i], all_.rows_.strides[i],
              all_.cols_.strides[i] == 0};
    }
    // The plane's part of a buffer that is shaped like the output.
    template <class T>
    View<T> Of(const View<T>& whole) const {
      const int64_t cols = all_.cols_.size;
      const int64_t stride = all_.partial_ ? cols : whole.stride;
      return {whole.data + first_row_ * stride, rows_, cols, stride};
    }

   private:
    friend class Broadcast;
    Plane(const Broadcast& all, int64_t begin, int64_t end);

    const Broadcast& all_;
    int64_t first_row_;
    int64_t rows_;
    std::array<int64_t, 3> firsts_;
  };

  explicit Broadcast(const Call& call);

  // True if operand `i` has the output's shape.
  bool Whole(int i) const { return lined_up_.Has(i) && Width(i) == call_.out(0).cols; }
  // True if some operand is stretched along some axes of a row, but not along all.
  bool partial() const { return partial_; }
  // True if that takes more than one plane.
  bool has_many_planes() const { return levels_ > 0; }
  // The operands that have the output's rows. One row of any other serves all.
  Operands lined_up() const { return lined_up_; }

  // Calls `body(plane)` on planes that cover the output, in parallel. `cycles` is for two elements.
  template <class Body>
  void ForPlanes(int64_t cycles, const Body& body) const {
    ParallelFor(row_count_, cols_.size * cycles / 2 + 1, [&](int64_t begin, int64_t end) {
      for (int64_t last = 0; begin < end; begin = last) {
        last = levels_ == 0 ? end : std::min(end, (begin / rows_.size + 1) * rows_.size);
        body(Plane(*this, begin, last));
      }
    });
  }

  // Sums `terms`, which has the output's shape, into the gradient of operand `i`, in a fixed order.
  template <class T>
  void Reduce(int i, View<const T> terms) const;

 private:
  int64_t Width(int i) const;
  void CutIntoPlanes();

  const Call& call_;
  Operands lined_up_;
  bool partial_ = false;
  int64_t row_count_;  // Of all the planes.
  simd::Axis rows_;
  simd::Axis cols_;
  int levels_ = 0;  // The axes around the planes, innermost first: their sizes and strides.
  std::array<std::array<int64_t, 4>, Shape::kMaxRank> around_;
};

// Writes `f` of the elements of `sources` to each element of `out`, or adds it.
template <class T, class Function, class... From>
void MapPlane(const View<T>& out, bool add, Function f, const simd::Source<From>&... sources) {
  const auto loop = [f, add](T* to, int64_t count, const From*... from) {
    if (add) {
      for (int64_t c = 0; c < count; ++c) to[c] += f(from[c]...);
    } else {
      for (int64_t c = 0; c < count; ++c) to[c] = f(from[c]...);
    }
  };
  simd::ForRuns(out, loop, simd::Runs<From>(sources)...);
}

// Names operand `i`, whose elements are of type `T`.
template <class T>
struct In {
  int i;
};

// Writes `f` of the elements of `operands` to each element of `out`, in parallel.
template <class T, class Function, class... From>
void MapElements(const Call& call, const View<T>& out, Function f, In<From>... operands) {
  Broadcast(call).ForPlanes(2, [&](const Broadcast::Plane& plane) {
    MapPlane(plane.Of(out), false, f, plane.in<From>(operands.i)...);
  });
}

// Room for a value of the output's shape.
template <class T>
struct Terms : ScratchMatrix<T> {
  explicit Terms(const Kernel<T>& k) : ScratchMatrix<T>(k.dout().rows, k.dout().cols) {}
};

// If operand `i` wants a gradient, gives it what `fill(plane, dy, to, add)` writes or adds to each
// plane, summed over the axes that the operand was broadcast along.
template <class T, class Fill>
void Give(const Kernel<T>& k, int i, const Fill& fill) {
  if (!k.din(i)) return;
  const Broadcast all(k.call());
  const auto give = [&](const View<T>& to, bool add) {
    all.ForPlanes(2, [&](const Broadcast::Plane& plane) {
      fill(plane, simd::Source<T>(plane.Of(k.dout())), plane.Of(to), add);
    });
  };
  if (all.Whole(i)) return give(k.din(i), k.din(i).add());
  const Terms<T> terms(k);
  give(terms.view, false);
  all.Reduce<T>(i, terms.view);
}

// The same for `f(dy, elements of operands...)`.
template <class T, class Function, class... From>
void GiveElements(const Kernel<T>& k, int i, Function f, In<From>... operands) {
  Give(k, i, [&](const Broadcast::Plane& plane, const simd::Source<T>& dy, View<T> to, bool add) {
    MapPlane(to, add, f, dy, plane.in<From>(operands.i)...);
  });
}

}  // namespace lode::internal
