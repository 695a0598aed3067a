// The three products of a band with some keys.
//
// A sum over keys is one chain in their order, and a key that a query does not see adds a zero. So
// no bit of a query's result depends on its band, which is what a stream needs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "lode/framework/memory.h"
#include "lode/ops/attention/group.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rounded_product.h"
#include "lode/ops/simd/direct.h"
#include "lode/ops/simd/one_row.h"

namespace lode::internal::attention {

// The elements that `PackTransposed` fills.
constexpr int64_t PackedSize(int64_t rows, int64_t cols) {
  return simd::PanelCount(rows) * simd::kPanel * cols;
}

template <class T>
void PackTransposed(const View<const T>& rows, T* panels) {
  if constexpr (std::is_same_v<T, float>) {
    simd::Pack(rows, true, panels);
  } else {
    for (int64_t r = 0; r < rows.rows; ++r) {
      T* column = panels + r / simd::kPanel * simd::kPanel * rows.cols + r % simd::kPanel;
      for (int64_t c = 0; c < rows.cols; ++c) column[c * simd::kPanel] = rows[r][c];
    }
  }
}

template <class T>
class Products {
 public:
  explicit Products(const Group<T>& group) : group_(group) {
    const Form& form = *group.form;
    const Kernel<T>& k = group.call();
    const Operand& last = k.call().in(k.size() - 1);
    const bool told = form.EndsInPrecision(k.size(), last.type->dtype);
    rounds_ = (told ? last.precision() : form.precision) == Precision::kBfloat16 &&
              !IsNarrow(group.width(), group.value_width());
  }

  // Whether keys should be packed once, for all bands.
  bool Repacks() const { return !rounds_ && group_.positioned && group_.BandCount() > 1; }

  // out = q transpose(keys). `packed` is null, or has them from the start of a panel.
  void Scores(View<const T> q, View<const T> keys, const T* packed, View<T> out) const {
    const auto multiply = [&](const T* panels, const View<T>& to) {
      simd::SumProducts<T>(simd::Terms<T>::Of(q), 1, q.cols,
                           simd::Paneled<T>::Packed(panels, keys.cols), {}, to);
    };
    if (rounds_) return Rounded({q}, {keys, true}, out, false);
    if (packed != nullptr) return multiply(packed, out);
    // One query does not repay packing, but its sums then have another order.
    if (!group_.positioned) {
      for (int64_t r = 0; r < q.rows; ++r) simd::Dots(q[r], keys, out[r]);
      return;
    }
    constexpr int64_t kBlock = 4 * simd::kPanel;
    const Scratch<T> panels(kBlock * keys.cols);
    for (int64_t first = 0; first < keys.rows; first += kBlock) {
      const int64_t last = std::min(first + kBlock, keys.rows);
      PackTransposed(keys.Rows(first, last), panels.data());
      multiply(panels.data(), out.Cols(first, last));
    }
  }

  // out = weights rows, or out += that.
  void Mix(View<const T> weights, View<const T> rows, View<T> out, bool add) const {
    // A bfloat16 sum takes its terms in runs from its first key, which a window moves.
    if (rounds_ && !group_.form->window) return Rounded({weights}, {rows}, out, add);
    const auto chain = [&](int64_t begin, int64_t end, View<T> to, bool onto) {
      simd::SumProducts<T>(simd::Terms<T>::Of(weights.Cols(begin, end)), 1, end - begin,
                           simd::Paneled<T>::Of(rows.Rows(begin, end)), onto ? to : View<T>(), to);
    };
    constexpr int64_t kLongestChain = 16'384;
    if (group_.form->causal || rows.rows <= kLongestChain) return chain(0, rows.rows, out, add);
    LongSum(0, rows.rows, kLongestChain / 8, out, add, chain);
  }

  // out += transpose(weights) q.
  void Scatter(View<const T> weights, View<const T> q, View<T> out) const {
    if (q.rows == 1) return simd::AddOuter(weights.data, q.data, out);
    if (rounds_) return Rounded({weights, true}, {q}, out, true);
    simd::SumOuterProducts<T>(simd::Terms<T>::Of(weights), 0, q.rows, simd::Paneled<T>::Of(q), out,
                              out);
  }

 private:
  struct Side {
    View<const T> matrix;
    bool transposed = false;
  };
  static void Rounded(const Side& a, const Side& b, const View<T>& c, bool add) {
    if constexpr (std::is_same_v<T, float>) {
      MultiplyInBfloat16({a.matrix, a.transposed}, {b.matrix, b.transposed}, add ? c : View<T>(),
                         c);
    }
  }

  const Group<T>& group_;
  bool rounds_;  // Whether they are in bfloat16.
};

// An operand that has a row for each key, as `Scores` takes it.
template <class T>
class Keys {
 public:
  Keys(const Group<T>& group, const Products<T>& products, int operand, bool pack)
      : group_(group),
        products_(products),
        operand_(operand),
        trunk_(group.TrunkOf(group.trunk->in(operand))),
        packed_(pack && products.Repacks()),
        panels_(packed_ ? PackedSize(trunk_.rows, trunk_.cols) : 0) {
    if (packed_) PackTransposed(trunk_, panels_.data());
  }

  // The scores of a band's `q` with the keys `range`, which starts with a panel.
  void Scores(const Band& band, View<const T> q, Range range, View<T> out) const {
    ForParts(band, range, [&](View<const T> keys, Range rows, Range cols, bool in_trunk) {
      products_.Scores(q.Rows(rows.begin, rows.end), keys,
                       packed_ && in_trunk ? panels_.data() + range.begin * keys.cols : nullptr,
                       out.Rows(rows.begin, rows.end).Cols(cols.begin, cols.end));
    });
  }

  // out = the sums of its rows `range` under a band's `weights`.
  void Mix(const Band& band, View<const T> weights, Range range, View<T> out) const {
    if (range.size() == 0) return out.Fill(0);
    ForParts(band, range, [&](View<const T> values, Range rows, Range cols, bool /*in_trunk*/) {
      products_.Mix(weights.Rows(rows.begin, rows.end).Cols(cols.begin, cols.end), values,
                    out.Rows(rows.begin, rows.end), cols.begin > 0);
    });
  }

 private:
  // Calls `body` for the part of `range` that all of a band's rows share, and then for each
  // branch's, with the rows and the columns that it has of their matrix.
  template <class Body>
  void ForParts(const Band& band, Range range, const Body& body) const {
    const int64_t rows = group_.RowsOf(band);
    const int64_t split = std::clamp(trunk_.rows, range.begin, range.end);
    if (split > range.begin)
      body(trunk_.Rows(range.begin, split), Range{0, rows}, Range{0, split - range.begin}, true);
    const int64_t each = rows / band.branches.size();
    for (int64_t b = 0; split < range.end && b < band.branches.size(); ++b) {
      const View<const T> own =
          group_.HeadOf(group_.branches[band.branches.begin + b].in(operand_));
      body(own.Rows(split - trunk_.rows, range.end - trunk_.rows), Range{b * each, (b + 1) * each},
           Range{split - range.begin, range.size()}, false);
    }
  }

  const Group<T>& group_;
  const Products<T>& products_;
  const int operand_;
  const View<const T> trunk_;
  const bool packed_;
  const Scratch<T> panels_;
};

}  // namespace lode::internal::attention
