// Moving rows about, for kernels.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/access.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/narrow.h"
#include "lode/ops/simd/turn.h"

namespace lode::internal {

// A tensor of this shape as a matrix of its last axis. One of more than two axes is contiguous.
template <class T>
View<T> AsMatrix(View<T> view, const Shape& shape) {
  if (shape.rank() == 2) return view;
  return {view.data, view.rows * shape.Product(1, shape.rank() - 1), shape.back(), shape.back()};
}
template <class T>
GradientView<T> AsMatrix(const GradientView<T>& view, const Shape& shape) {
  return {AsMatrix(View<T>(view), shape), view.request};
}

// Writes `from` to `to`, or adds it, in parallel.
template <class T>
void CopyRows(const simd::Source<T>& from, const View<T>& to, bool add = false) {
  // Rows that are worth splitting come from L3 or beyond, at a few cycles an element.
  ParallelFor(to.rows, 2 * to.cols + 1, [&](int64_t begin, int64_t end) {
    simd::Copy(from.From(begin), to.Rows(begin, end), add);
  });
}

// The same for one row, which may be too short to repay a call.
template <class T>
[[gnu::always_inline]] inline void CopyRow(const T* from, T* to, int64_t cols, bool add = false) {
  if (add && (cols > simd::kNarrowest || std::is_integral_v<T>))
    return simd::Copy<T>({from, 0}, {to, 1, cols, cols}, add);
  simd::WithWidth(cols, [=](auto width) __attribute__((always_inline)) {
    for (int64_t c = 0; add && c < width; ++c) to[c] += from[c];
    if (!add && width > 0) std::memcpy(to, from, width * sizeof(T));
  });
}

// Whether `AddNarrowRows` suits `count` rows that go to `to`. Otherwise see `RowGroups`.
template <class T>
bool SuitsAddingInOrder(const View<T>& to, int64_t count) {
  return std::is_floating_point_v<T> && to.cols <= simd::kNarrowest && to.rows <= 8 * count;
}

// Adds `row(i)` to row `id(i)` of `to`, unless that is negative, for each i up to `count`. The sums
// are float64 until the end, since they may be long.
template <class T, class Id, class Row>
void AddNarrowRows(int64_t count, const Id& id, const Row& row, const GradientView<T>& to) {
  const Scratch<double> sums(to.size());
  std::fill_n(sums.data(), to.size(), 0);
  simd::WithWidth(to.cols, [&, all = sums.data(), add = to.add()](auto width) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own = id(i);
      const T* terms = row(i);
      for (int64_t c = 0; own >= 0 && c < width; ++c) all[own * width + c] += terms[c];
    }
    for (int64_t r = 0; r < to.rows; ++r) {
      for (int64_t c = 0; c < width; ++c)
        to[r][c] = static_cast<T>(all[r * width + c] + (add ? to[r][c] : 0));
    }
  });
}

// The positions of a list of ids, grouped by id, so that one task can own each id.
struct RowGroups {
  std::vector<int64_t> ids;        // Ascending and distinct.
  std::vector<int64_t> offsets;    // Group g is positions[offsets[g], offsets[g + 1]).
  std::vector<int64_t> positions;  // Ascending within a group.

  // Leaves out negative ids, and `skipped`. The cost follows the ids, not their range.
  explicit RowGroups(View<const int64_t> all, int64_t skipped = -1);

  int64_t size() const { return std::ssize(ids); }
  absl::Span<const int64_t> operator[](int64_t group) const {
    return absl::MakeConstSpan(positions).subspan(offsets[group],
                                                  offsets[group + 1] - offsets[group]);
  }
};

// Writes or adds each row of `from`, read as a matrix of `height` rows, transposed.
template <class T>
void TransposeEach(View<const T> from, int64_t height, View<T> to, bool add) {
  const int64_t width = from.cols / height;
  ParallelForEach(from.rows, 2 * from.cols, [&](int64_t r) {
    simd::Transpose<T>({from[r], height, width, width}, {to[r], width, height, height}, add);
  });
}

}  // namespace lode::internal
