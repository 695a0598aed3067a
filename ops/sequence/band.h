// The part of an attention whose weights exist at one time, and its three products.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/attention.h"
#include "lode/ops/kernel/rounded_product.h"
#include "lode/ops/simd/direct.h"
#include "lode/ops/simd/one_row.h"

namespace lode::internal {

// One head's share of some queries of a sequence, and of the keys that they see. If it is causal,
// no bit of a query's result depends on where the band begins or ends, which is what a stream
// needs.
struct Band {
  const AttentionOptions* options;
  bool rounds = false;  // Whether the products are in bfloat16.
  int64_t head = 0;
  int64_t query = 0;  // The first row, and how many there are.
  int64_t queries = 0;
  int64_t key = 0;
  int64_t keys = 0;
  int64_t lead = 0;  // The first query's position in the sequence, less the first key's.

  // Enough queries to repay packing the keys; with a short window, few enough to see most of them.
  int64_t Height() const { return options->window && *options->window <= 128 ? 24 : 72; }
  // The most keys, and the most weights, that a band cut from this has.
  int64_t MostKeys() const {
    return options->window ? std::min(keys, *options->window + Height() - 1) : keys;
  }
  int64_t MostWeights() const { return std::min(queries, Height()) * MostKeys(); }

  // Cuts this into bands, for `count` heads from `first` on, and calls `body(band, weights)` with a
  // matrix [queries, keys] in `room`.
  template <class T, class Body>
  void Cut(int64_t first, int64_t count, T* room, const Body& body) const {
    for (int64_t own = first; own < first + count; ++own) {
      for (int64_t r = 0; r < queries; r += Height()) {
        const int64_t height = std::min(Height(), queries - r);
        const int64_t begin = Begin(r);
        const int64_t width = End(r + height - 1) - begin;
        body(Band{options, rounds, own, query + r, height, key + begin, width, lead + r - begin},
             View<T>{room, height, width, width});
      }
    }
  }

  // The keys that query `r` sees, as a column of `matrix`. The rest of the row is zeroed.
  template <class T>
  View<T> Seen(const View<T>& matrix, int64_t r) const {
    std::fill(matrix[r], matrix[r] + Begin(r), T{0});
    std::fill(matrix[r] + End(r), matrix[r] + keys, T{0});
    return {matrix[r] + Begin(r), End(r) - Begin(r), 1, 1};
  }

  template <class T>
  void ZeroUnseen(const View<T>& matrix) const {
    for (int64_t r = 0; r < queries; ++r) Seen(matrix, r);
  }

  // In the products, `q` and `k` are whole tensors that have a row for each query and each key.
  // Weights are zero where a query does not see a key. But zero times an infinity is NaN, so if a
  // row that is not finite would meet such a zero, each query takes only the keys that it sees.

  // out = q transpose(k).
  template <class T>
  void Scores(View<const T> q, View<const T> k, View<T> out) const {
    q = Queries(q);
    k = Keys(k);
    if (rounds) return Rounded<T>({q}, {k, true}, out, false);
    // One query does not repay packing, but its sums then have another order.
    if (queries == 1 && !options->causal) return simd::Dots(q.data, k, out.data);
    constexpr int64_t kBlock = 4 * simd::kPanel;
    const int64_t cycles = kBlock * q.cols * (queries + 16) / 16;
    ParallelFor((keys + kBlock - 1) / kBlock, cycles, [&](int64_t begin, int64_t end) {
      const Scratch<T> packed(kBlock * k.cols);
      for (int64_t first = begin * kBlock; first < end * kBlock; first += kBlock) {
        const int64_t last = std::min(first + kBlock, keys);
        PackTransposed(k.Rows(first, last), packed.data());
        simd::SumProducts<T>(simd::Terms<T>::Of(q), 1, q.cols,
                             simd::Paneled<T>::Packed(packed.data(), k.cols), {},
                             out.Cols(first, last));
      }
    });
  }

  // q = weights k, or q += that.
  template <class T>
  void Mix(View<const T> weights, View<const T> k, View<T> q, bool add) const {
    constexpr int64_t kLongestChain = 16'384;
    q = Queries(q);
    k = Keys(k);
    if (keys > kLongestChain && !options->causal && !rounds)
      return Multiply<T>(weights, {k}, add ? q : View<T>(), q);
    const View<const T> early = k.Rows(0, Begin(queries - 1));
    const View<const T> late = k.Rows(End(0), keys);
    if (add && !(IsFinite(early) && IsFinite(late))) return MixSeen(weights, k, q, add);
    WeightedSums(weights, k, q, add);
    // Such a key spoils every row, so a product that can be made again is its own check.
    if (!add && early.rows + late.rows > 0 && !IsFinite(q[0], q.cols)) MixSeen(weights, k, q, add);
  }

  // k += transpose(weights) q.
  template <class T>
  void Scatter(View<const T> weights, View<const T> q, View<T> k) const {
    if (queries == 1 || (options->causal && !IsFinite(Queries(q)))) {
      for (int64_t r = 0; r < queries; ++r)
        simd::AddOuter(weights[r] + Begin(r), Queries(q)[r], Keys(k).Rows(Begin(r), End(r)));
      return;
    }
    if (rounds) return Rounded<T>({weights, true}, {Queries(q)}, Keys(k), true);
    ParallelFor(keys, Queries(q).size() / 16 + 4, [&](int64_t begin, int64_t end) {
      const View<T> to = Keys(k).Rows(begin, end);
      simd::SumOuterProducts<T>(simd::Terms<T>::Of(weights.Cols(begin, end)), 0, queries,
                                simd::Paneled<T>::Of(Queries(q)), to, to);
    });
  }

 private:
  // Query `r` sees the keys [Begin(r), End(r)).
  int64_t Begin(int64_t r) const {
    return options->window ? std::clamp<int64_t>(lead + r + 1 - *options->window, 0, keys) : 0;
  }
  int64_t End(int64_t r) const { return options->causal ? std::min(keys, lead + r + 1) : keys; }

  template <class T>
  struct Side {
    View<const T> matrix;
    bool transposed = false;
  };
  template <class T>
  static void Rounded(const Side<T>& a, const Side<T>& b, const View<T>& c, bool add) {
    if constexpr (std::is_same_v<T, float>) {
      MultiplyInBfloat16({a.matrix, a.transposed}, {b.matrix, b.transposed}, add ? c : View<T>(),
                         c);
    }
  }

  // out = weights rows, or out += that. A bfloat16 sum takes its terms in runs from the band's
  // first key, and with a window that key depends on where the band begins.
  template <class T>
  void WeightedSums(View<const T> weights, View<const T> rows, View<T> out, bool add) const {
    if (rounds && !options->window) return Rounded<T>({weights}, {rows}, out, add);
    constexpr int64_t kRows = 24;  // Whole tiles of any width.
    ParallelFor(
        (out.rows + kRows - 1) / kRows, kRows * rows.size() / 16, [&](int64_t i, int64_t end) {
          const View<T> to = out.Rows(i * kRows, std::min(end * kRows, out.rows));
          simd::SumProducts<T>(simd::Terms<T>::Of(weights.Rows(i * kRows, out.rows)), 1, rows.rows,
                               simd::Paneled<T>::Of(rows), add ? to : View<T>(), to);
        });
  }

  // `Mix`, one query at a time, on this band's part of `k` and `q`.
  template <class T>
  void MixSeen(View<const T> weights, View<const T> k, View<T> q, bool add) const {
    for (int64_t r = 0; r < queries; ++r) {
      WeightedSums(weights.Rows(r, r + 1).Cols(Begin(r), End(r)), k.Rows(Begin(r), End(r)),
                   q.Rows(r, r + 1), add);
    }
  }

  template <class T>
  static bool IsFinite(const T* values, int64_t count) {
    int spoilt = 0;  // Counted without a branch, so that the loop runs in vectors.
    for (int64_t i = 0; i < count; ++i) spoilt += std::isfinite(values[i]) ? 0 : 1;
    return spoilt == 0;
  }
  // Zero times the rows is NaN in each column that holds an infinity or a NaN.
  template <class T>
  static bool IsFinite(const View<const T>& rows) {
    constexpr int64_t kColumns = 64;
    const T zero = 0;
    std::array<T, kColumns> sums;
    for (int64_t first = 0; rows.rows > 0 && first < rows.cols; first += kColumns) {
      const int64_t width = std::min(kColumns, rows.cols - first);
      simd::SumProducts<T>({.matrix = &zero}, rows.rows, 1,
                           simd::Paneled<T>::Of(rows.Cols(first, first + width)), {},
                           {sums.data(), 1, width, width});
      if (!IsFinite(sums.data(), width)) return false;
    }
    return true;
  }

  template <class T>
  View<T> Queries(const View<T>& all) const {
    const int64_t width = all.cols / options->heads;
    return all.Cols(head * width, (head + 1) * width).Rows(query, query + queries);
  }
  template <class T>
  View<T> Keys(const View<T>& all) const {
    const int64_t heads = options->kv_heads.value_or(options->heads);
    const int64_t own = head * heads / options->heads;
    const int64_t width = all.cols / heads;
    return all.Cols(own * width, (own + 1) * width).Rows(key, key + keys);
  }

  template <class T>
  static void PackTransposed(const View<const T>& rows, T* panels) {
    if constexpr (std::is_same_v<T, float>) {
      simd::Pack(rows, true, panels);
    } else {
      for (int64_t r = 0; r < rows.rows; ++r) {
        T* column = panels + r / simd::kPanel * simd::kPanel * rows.cols + r % simd::kPanel;
        for (int64_t c = 0; c < rows.cols; ++c) column[c * simd::kPanel] = rows[r][c];
      }
    }
  }
};

}  // namespace lode::internal
