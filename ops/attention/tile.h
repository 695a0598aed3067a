// A band and some of its keys: what both kernels do with such a matrix of scores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lode/framework/memory.h"
#include "lode/framework/random.h"
#include "lode/ops/attention/bias.h"
#include "lode/ops/attention/products.h"
#include "lode/ops/simd/attend.h"
#include "lode/ops/simd/mask.h"

namespace lode::internal::attention {

// Hands out the matrices of one band after another.
template <class T>
class Room {
 public:
  // For `scores` matrices of at most `keys` columns, and others of `cols` columns in all.
  Room(const Group<T>& group, int scores, int64_t keys, int64_t cols)
      : rows_(group.RowsOf(group.BandAt(0))),
        // An odd number of cache lines, so that a column spreads over the whole cache.
        stride_(simd::RoundUp(keys, 2 * simd::kPanel) + simd::kPanel),
        elements_(rows_ * (scores * stride_ + cols)),
        sights_(rows_),
        next_(elements_.data()) {}

  // These keep their places, and serve each band with as many rows and columns as it needs.
  View<T> TakeScores() { return Take(stride_); }
  View<T> Take(int64_t cols) {
    return {std::exchange(next_, next_ + rows_ * cols), rows_, cols, cols};
  }
  simd::Sight<T>* sights() const { return sights_.data(); }

 private:
  const int64_t rows_;
  const int64_t stride_;
  const Scratch<T> elements_;
  const Scratch<simd::Sight<T>> sights_;
  T* next_;
};

// The most columns of a head of any score's queries, or of the values.
template <class T>
int64_t Widest(const Group<T>& group) {
  int64_t widest = group.value_width();
  for (int s = 0; s <= group.form->factors; ++s)
    widest =
        std::max(widest, group.call().in(group.form->score(s).queries).cols / group.form->heads);
  return widest;
}

// Calls `body(rows, part)` for each branch of a band: its rows of `of(branch)`, which has a row for
// each query, and the same rows of the band's `matrix`, with the heads side by side.
template <class T, class U, class Of, class Body>
void ForBranches(const Group<T>& group, const Band& band, const Of& of, const View<U>& matrix,
                 const Body& body) {
  const int64_t cols = matrix.cols * group.sharing;
  for (int64_t b = 0; b < band.branches.size(); ++b) {
    body(group.QueriesOf(of(group.branches[band.branches.begin + b]), band.queries),
         View<U>{matrix.data + b * band.queries.size() * cols, band.queries.size(), cols, cols});
  }
}

// A band's rows of `of(branch)`, as a matrix in `room`.
template <class T, class Of>
View<T> Gather(const Group<T>& group, const Band& band, const Of& of, T* room) {
  const int64_t cols = of(group.call()).cols / group.form->heads;
  const View<T> matrix = {room, group.RowsOf(band), cols, cols};
  ForBranches(group, band, of, matrix,
              [](View<const T> from, View<T> to) { simd::Copy<T>(from, to); });
  return matrix;
}

template <class T>
View<T> GatherOperand(const Group<T>& group, const Band& band, int operand, T* room) {
  return Gather(group, band, [operand](const Kernel<T>& k) { return k.in(operand); }, room);
}

template <class T>
bool IsFinite(const T* values, int64_t count) {
  int spoilt = 0;  // Counted without a branch, so that the loop runs in vectors.
  for (int64_t i = 0; i < count; ++i) spoilt += std::isfinite(values[i]) ? 0 : 1;
  return spoilt == 0;
}

template <class T>
class Tile {
 public:
  // `seen` is some of the keys that the band sees. The matrices start with the panel of the first.
  Tile(const Group<T>& group, const Products<T>& products, const Lines<T>& lines, const Band& band,
       Range seen, simd::Sight<T>* sights)
      : group_(group),
        products_(products),
        lines_(lines),
        band_(band),
        seen_(seen),
        keys_{seen.begin / simd::kPanel * simd::kPanel, seen.end},
        sights_(sights) {
    ForRows([&](int64_t r, int64_t query, int64_t head) {
      const Range own = group.Seen(query);
      const int64_t begin = std::clamp(own.begin, seen.begin, seen.end);
      const int64_t end = std::clamp(own.end, begin, seen.end);
      sights[r] = {begin - keys_.begin, end - keys_.begin,
                   begin < end ? lines.At(0, head, query, begin) : nullptr};
    });
  }

  const Band& band() const { return band_; }
  Range seen() const { return seen_; }
  const simd::Sight<T>* sights() const { return sights_; }
  // The part of a matrix from `Room` that it fills, and the columns of that for the keys `seen`.
  View<T> Within(const View<T>& room) const {
    return room.Rows(0, group_.RowsOf(band_)).Cols(0, keys_.size());
  }
  View<T> SeenOf(const View<T>& matrix) const {
    return matrix.Cols(seen_.begin - keys_.begin, keys_.size());
  }

  View<T> Scores(View<const T> q, const Keys<T>& keys, const View<T>& room) const {
    keys.Scores(band_, q, keys_, Within(room));
    return Within(room);
  }

  // Applies the dropout, if there is any.
  void Drop(const View<T>& matrix) const {
    const Form& form = *group_.form;
    if (form.dropout == 0) return;
    const Kernel<T>& k = group_.call();
    const simd::DropRate rate(form.dropout);
    const int key = form.floats();
    const Random random(*k.ids(key).data);
    const bool named = k.size() > key + 1 && k.call().in(key + 1).type->dtype == DType::kInt64;
    ForRows([&](int64_t r, int64_t query, int64_t head) {
      const int64_t row = group_.query_rows.begin + query;
      const Random own = random.Split(named ? *k.ids(key + 1)[row] : row);
      const uint64_t bits = own.Bits(group_.head * group_.sharing + head);
      const View<T> seen = {matrix[r] + sights_[r].begin, 1, sights_[r].count()};
      simd::Mask<T>(&bits, rate, seen, seen, false,
                    keys_.begin + sights_[r].begin - group_.Seen(query).begin);
    });
  }

  // Multiplies what is seen of `matrix` by each factor but that of score `except`. It uses `room`
  // for a factor, and `queries` for that factor's.
  void Factor(const View<T>& matrix, const View<T>& room, T* queries, int except = 0) const {
    for (int s = 1; s <= group_.form->factors; ++s) {
      if (s == except) continue;
      const Form::Score score = group_.form->score(s);
      const Keys<T> keys(group_, products_, score.keys, false);
      const View<T> factor =
          Scores(GatherOperand(group_, band_, score.queries, queries), keys, room);
      ForRuns(lines_, s, [&](int64_t r, Range cols, const T* bias) {
        for (int64_t c = cols.begin; c < cols.end; ++c)
          matrix[r][c] *= factor[r][c] + (bias != nullptr ? bias[c - cols.begin] : 0);
      });
    }
  }

  // Calls `body(row, columns, run)` for each row that sees some, with its run of a score's `lines`.
  template <class Body>
  void ForRuns(const Lines<T>& lines, int score, const Body& body) const {
    ForRows([&](int64_t r, int64_t query, int64_t head) {
      const Range cols = {sights_[r].begin, sights_[r].end};
      if (cols.size() > 0) body(r, cols, lines.At(score, head, query, keys_.begin + cols.begin));
    });
  }

 private:
  // Calls `body(row, query, head within the group)`.
  template <class Body>
  void ForRows(const Body& body) const {
    const int64_t sharing = group_.sharing;
    for (int64_t b = 0, r = 0; b < band_.branches.size(); ++b) {
      for (int64_t query = band_.queries.begin; query < band_.queries.end; ++query) {
        for (int64_t head = 0; head < sharing; ++head) body(r++, query, head);
      }
    }
  }

  const Group<T>& group_;
  const Products<T>& products_;
  const Lines<T>& lines_;
  const Band band_;
  const Range seen_;
  const Range keys_;
  simd::Sight<T>* const sights_;
};

}  // namespace lode::internal::attention
