// NumPy's broadcasting, for elementwise kernels.
#pragma once

#include <optional>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/framework/memory.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal {

// The rule of an op that broadcasts all its operands; it leaves dtypes to the caller. Throws if an
// axis 0 that has sequences would move or stretch.
void InferBroadcast(Rule& rule, std::optional<DType> output_dtype = {});

// How operand `i` of a kernel call spreads over output 0.
template <class T>
class Broadcast {
 public:
  Broadcast(const Call& call, int i) : call_(call), i_(i) {
    const Operand& operand = call.in(i);
    const Operand& out = call.out(0);
    const bool has_axis_zero = operand.type->shape.rank() == out.type->shape.rank();
    has_rows_ = has_axis_zero && operand.rows == out.rows;
    width_ = has_axis_zero ? operand.cols : operand.rows * operand.cols;
  }

  // True if the operand has the output's shape.
  bool whole() const { return has_rows_ && width_ == call_.out(0).cols; }

  // The operand's values, to be read with the output's rows and columns. Valid while this lives.
  simd::Source<T> Values() {
    const Operand& operand = call_.in(i_);
    const simd::Source<T> source(static_cast<const T*>(operand.data),
                                 has_rows_ ? operand.stride : 0);
    if (width_ == call_.out(0).cols) return source;
    return width_ == 1 ? simd::Source<T>(source.data, source.stride, true) : Spread(source);
  }

  // Sums `terms`, which has the output's shape, into the operand's gradient, in a fixed order.
  void Reduce(View<const T> terms) const;

 private:
  // For each column of the output, the operand's.
  std::vector<int64_t> Columns() const;
  simd::Source<T> Spread(simd::Source<T> source);

  const Call& call_;
  int i_;
  bool has_rows_;  // Otherwise one row serves all.
  int64_t width_;
  Buffer spread_;
};

// Up to `kTile` consecutive elements of a row. A repeated element is written out, so that one loop,
// which the compiler vectorises, serves every kind of broadcast.
inline constexpr int64_t kTile = 64;
template <class T>
struct Tile {
  Tile(const simd::Source<T>& row, int64_t first, int64_t count)
      : data(row.splat ? room : row.data + first) {
    if (row.splat) std::fill_n(room, count, *row.data);
  }
  T room[kTile];
  const T* data;
};

// Writes `f` of the elements of `sources` to each element of `out`, or adds it, in parallel.
template <class T, class Function, class... From>
void MapElements(const View<T>& out, bool add, Function f, const simd::Source<From>&... sources) {
  const auto loop = [f, add](T* to, int64_t count, const From*... from) {
    if (add) {
      for (int64_t c = 0; c < count; ++c) to[c] += f(from[c]...);
    } else {
      for (int64_t c = 0; c < count; ++c) to[c] = f(from[c]...);
    }
  };
  ParallelForEach(out.rows, out.cols + 5, [&](int64_t r) {
    for (int64_t first = 0; first < out.cols; first += kTile) {
      const int64_t count = std::min(kTile, out.cols - first);
      loop(out[r] + first, count, Tile<From>(sources.From(r), first, count).data...);
    }
  });
}

// Room for a value of the output's shape.
template <class T>
struct Terms : Scratch<T> {
  explicit Terms(const Kernel<T>& k)
      : Scratch<T>(k.dout().size()),
        view{this->data(), k.dout().rows, k.dout().cols, k.dout().cols} {}
  View<T> view;
};

// If operand `i` wants a gradient, gives it `f(dy, elements of sources...)`, summed over the axes
// that it was broadcast along.
template <class T, class Function, class... From>
void GiveElements(const Kernel<T>& k, int i, Function f, const simd::Source<From>&... sources) {
  if (!k.din(i)) return;
  const Broadcast<T> operand(k.call(), i);
  const simd::Source<T> dy = k.dout();
  if (operand.whole()) return MapElements<T>(k.din(i), k.din(i).add(), f, dy, sources...);
  const Terms<T> terms(k);
  MapElements(terms.view, false, f, dy, sources...);
  operand.Reduce(terms.view);
}

}  // namespace lode::internal
