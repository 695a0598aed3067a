// How an attention is cut into work.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/types/span.h"
#include "lode/ops/attention/form.h"
#include "lode/ops/simd/blocking.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal::attention {

// The numbers [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// The queries whose weights exist at one time: some of each of some branches. A matrix of theirs
// has a row for each branch, within that for each query, and within that for each head.
struct Band {
  Range branches;
  Range queries;
};

// One head of a sequence's keys, and all the queries that meet it. Keys and queries go by their
// numbers within the group.
template <class T>
struct Group {
  const Form* form;
  // Each branch has queries of its own. They share the keys that the trunk has, and each has the
  // rest from its row 0 on. Outside a beam search, one kernel call is both.
  const Kernel<T>* trunk;
  absl::Span<const Kernel<T>> branches;
  int64_t head = 0;
  Range query_rows = {};
  Range trunk_rows = {};
  int64_t keys = 0;
  int64_t lead = 0;        // The key that has the position of query 0.
  bool positioned = true;  // Otherwise it has one query, which is a row for the whole sequence.

  // What `Plan` finds: the heads of the queries; the most queries of one branch in a band, and the
  // bands that a branch is cut into; and the most branches in a band.
  int64_t sharing = 1;
  int64_t height = 1;
  int64_t down = 0;
  int64_t together = 1;

  // Products want many rows. But where few keys are seen, the more queries, the more of their
  // scores are wasted; and where very many are, the weights leave the cache.
  void Plan() {
    const int64_t seen = MostSeen(1);
    const int64_t tallest = (form->causal && seen <= 256) || seen > 1280 ? 48 : 96;
    sharing = form->sharing();
    height = std::max<int64_t>(tallest / sharing, 1);
    down = Parts(queries(), height);
    together = std::max<int64_t>(height / std::max<int64_t>(queries(), 1), 1);
  }

  // The group for each head of sequence `s` of a whole call, but for its `head`.
  static Group OfSequence(const Form& form, const Kernel<T>& k, int64_t s) {
    const int level = k.lod(1).levels() - 1;
    const auto rows = [&](int i) {
      return Range{k.lod(i).Offsets(level)[s], k.lod(i).Offsets(level)[s + 1]};
    };
    const bool positioned = k.lod(0).levels() > level;
    Group group = {&form, &k, {&k, 1}, 0, positioned ? rows(0) : Range{s, s + 1}, rows(1)};
    group.keys = group.trunk_rows.size();
    group.positioned = positioned;
    if (form.last_rows) group.lead = group.keys - group.queries() - form.lookahead;
    group.Plan();
    return group;
  }
  Group OfHead(int64_t own) const {
    Group group = *this;
    group.head = own;
    return group;
  }

  // Any branch, for the operands that all share.
  const Kernel<T>& call() const { return branches[0]; }
  int64_t queries() const { return query_rows.size(); }
  // The columns of one head of queries, and of values.
  int64_t width() const { return call().in(0).cols / form->heads; }
  int64_t value_width() const { return call().in(2).cols / form->key_heads(); }

  // The keys that a query sees, and that some query of a band does.
  Range Seen(int64_t query) const {
    const int64_t next = lead + query + 1;
    return {form->window ? std::clamp<int64_t>(next - *form->window, 0, keys) : 0,
            form->causal ? std::clamp<int64_t>(next + form->lookahead, 0, keys) : keys};
  }
  Range Seen(const Band& band) const {
    return {Seen(band.queries.begin).begin, Seen(band.queries.end - 1).end};
  }
  // The most keys that so many neighbouring queries see.
  int64_t MostSeen(int64_t count) const {
    return form->window ? std::min(keys, *form->window + form->lookahead + count - 1) : keys;
  }
  // Roughly what one of its products costs, with a pass over the weights.
  int64_t Cycles() const {
    const int64_t rows = std::ssize(branches) * queries() * sharing;
    return (rows + 8) * MostSeen(1) * (width() + value_width() + 32) / 64 + 100;
  }

  int64_t BandCount() const {
    return branches.size() == 1 ? down : down * Parts(branches.size(), together);
  }
  Band BandAt(int64_t i) const {
    if (branches.size() == 1) return {{0, 1}, Part(i, height, queries())};
    return {Part(i / down, together, branches.size()), Part(i % down, height, queries())};
  }
  int64_t RowsOf(const Band& band) const {
    return band.branches.size() * band.queries.size() * sharing;
  }

  // This head's columns of an operand that has a row for each key.
  template <class U>
  View<U> HeadOf(const View<U>& all) const {
    const int64_t width = all.cols / form->key_heads();
    return all.Cols(head * width, (head + 1) * width);
  }
  template <class U>
  View<U> TrunkOf(const View<U>& all) const {
    return HeadOf(all).Rows(trunk_rows.begin, trunk_rows.end);
  }
  // Its heads' columns of one that has a row for each query.
  template <class U>
  View<U> QueriesOf(const View<U>& all, Range own) const {
    return HeadOf(all).Rows(query_rows.begin + own.begin, query_rows.begin + own.end);
  }

 private:
  static int64_t Parts(int64_t total, int64_t size) { return (total + size - 1) / size; }
  static Range Part(int64_t i, int64_t size, int64_t total) {
    return {i * size, std::min((i + 1) * size, total)};
  }
};

// The number of sequences of a whole call, and what one head of one of them costs on average.
struct Sequences {
  template <class T>
  Sequences(const Form& form, const Kernel<T>& k) : count(k.lod(1).sequences(-1)) {
    for (int64_t s = 0; s < count; ++s) cycles += Group<T>::OfSequence(form, k, s).Cycles();
    cycles /= std::max<int64_t>(count, 1);
  }

  int64_t count;
  int64_t cycles = 0;
};

}  // namespace lode::internal::attention
