// Elementwise functions of two operands, copies and sums.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

enum class Binary : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kAtan2,
  kPow,
  kPowByBase,  // These two are the slopes of that.
  kPowByExponent
};

// An operand that may be broadcast: a stride of 0 repeats one row, and with `splat` each row is one
// element, repeated.
template <class T>
struct Source {
  const T* data = nullptr;
  int64_t stride = 0;
  bool splat = false;

  Source() = default;
  Source(const T* first, int64_t row_stride, bool one_element = false)
      : data(first), stride(row_stride), splat(one_element) {}
  Source(View<const T> view) : data(view.data), stride(view.stride) {}
  Source(View<T> view) : data(view.data), stride(view.stride) {}

  Source From(int64_t row) const { return {data + row * stride, stride, splat}; }
};

// Writes f(a, b) to `out`, or adds it. `out` may be `a` or `b` exactly.
template <class T>
void Zip(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out, bool add);

// The same for f(a, b) times `factor`.
template <class T>
void ZipTimes(Binary f, const Source<T>& a, const Source<T>& b, const Source<T>& factor,
              const View<T>& out, bool add);

// Writes `from` to `to`, or adds it. It takes int64 too.
template <class T>
void Copy(const Source<T>& from, const View<T>& to, bool add = false);

// The sum of `count` elements, in an order that `count` alone decides.
template <class T>
T Sum(const T* values, int64_t count);

// Sets the one element of each row of `out` to the `Sum` of that row of `x`, over `divisor`.
template <class T>
void SumEachRow(const View<const T>& x, T divisor, const View<T>& out);

// Writes the sum of the rows of `x`, taken in order, to `out`, or adds it.
template <class T>
void SumRows(const View<const T>& x, T* out, bool add);

}  // namespace lode::internal::simd
