// Moving rows about, for kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/access.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal {

// Writes `from` to `to`, or adds it, in parallel.
template <class T>
void CopyRows(const simd::Source<T>& from, const View<T>& to, bool add = false) {
  // Rows that are worth splitting come from L3 or beyond, at a few cycles an element.
  ParallelFor(to.rows, 2 * to.cols + 1, [&](int64_t begin, int64_t end) {
    simd::Copy(from.From(begin), to.Rows(begin, end), add);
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
    for (int64_t j = 0; j < width; ++j) {
      T* out = to[r] + j * height;
      const T* in = from[r] + j;
      for (int64_t i = 0; i < height; ++i) out[i] = add ? out[i] + in[i * width] : in[i * width];
    }
  });
}

}  // namespace lode::internal
