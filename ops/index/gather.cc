#include "lode/ops/gather.h"

#include <algorithm>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/compare.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"
#include "lode/ops/scatter.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::RowGroups;

void InferGather(Rule& rule, std::string_view name) {
  rule.AllowUnknown();
  rule.Takes(2, 2);
  const LoD& lod = rule.Rowwise({1});
  rule.RequireIds(1, name);
  const Shape& table = rule.shape(0);
  rule.Require(table.rank() > 0, "a scalar has no rows to take");
  Shape shape = rule.shape(1);
  for (int axis = 1; axis < table.rank(); ++axis)
    shape = shape.Inserting(shape.rank(), table[axis]);
  rule.Output(shape, lod);
}

// The `width` elements of `all` for the index at `position`, when each row has `per_row` indices.
template <class T>
View<T> PartFor(View<T> all, int64_t position, int64_t per_row, int64_t width) {
  T* first = per_row == 1       ? all[position]
             : all.contiguous() ? all.data + position * width
                                : all[position / per_row] + position % per_row * width;
  return {first, 1, width, width};
}

[[noreturn]] void RefuseIndex(const internal::Call& call, int64_t id, int64_t position) {
  internal::Fail(call.name, "index ", id, " at position ", position, " is out of range for ",
                 call.in(0).rows, " rows");
}

// Row i of `out` is for the index `*ids[i]`, whose position among all is `first + i`.
template <class T, class Width>
void CopyEach(const Kernel<T>& k, int64_t lowest, int64_t first, const View<const int64_t> ids,
              const View<T> out, Width width) {
  const View<const T> table = k.in(0);
  for (int64_t i = 0; i < ids.rows; ++i) {
    const int64_t id = *ids[i];
    if (static_cast<uint64_t>(id) < static_cast<uint64_t>(table.rows)) [[likely]] {
      internal::CopyRow(table[id], out[i], width);
    } else {
      if (id < lowest || id >= 0) RefuseIndex(k.call(), id, first + i);
      std::fill_n(out[i], +width, T{0});
    }
  }
}

template <class T>
void CopyPicked(const Kernel<T>& k, int64_t lowest) {
  const View<const int64_t> ids = k.ids(1);
  const View<T> out = k.out();
  const int64_t cols = k.in(0).cols;
  // Indices are evenly spaced, and so are their results, within a row or in all of them.
  const int64_t even =
      ids.cols == 1 || (ids.contiguous() && out.contiguous()) ? ids.size() : ids.cols;
  ParallelFor(ids.size(), 2 * cols + 2, [&](int64_t begin, int64_t end) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, even - begin % even);
      simd::WithWidth(cols, [&](auto width) {
        CopyEach<T>(
            k, lowest, begin,
            {PartFor(ids, begin, ids.cols, 1).data, count, 1, ids.cols == 1 ? ids.stride : 1},
            {PartFor(out, begin, ids.cols, cols).data, count, cols,
             ids.cols == 1 ? out.stride : cols},
            width);
      });
    }
  });
}

// Writes the sum of the gradients of each group to `row_of(group)`, or adds it.
template <class T, class RowOf>
void SumGroups(const Kernel<T>& k, const RowGroups& groups, bool add, const RowOf& row_of) {
  const int64_t width = k.shape(0).cols();
  const int64_t cycles = (2 * width + 20) * std::ssize(groups.positions) / (groups.size() + 1);
  const auto term = [&](int64_t at) { return PartFor(k.dout(), at, k.ids(1).cols, width); };
  ParallelForEach(groups.size(), cycles, [&](int64_t group) {
    internal::SumPicked<T>(groups[group], term, row_of(group), add);
  });
}

struct GatherOp {
  static constexpr OpTraits kTraits = {
      .name = "Gather", .integers = true, .reads_inputs = {1}, .reads_outputs = {}, .linear = true};
  bool or_zero = false;
  bool distinct = false;  // A promise that no rule checks, so a file cannot make it.

  void Fields(FieldVisitor& visit) { visit("or_zero", or_zero); }

  void Infer(Rule& rule) const { InferGather(rule, "the index"); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyPicked(k, or_zero ? -1 : 0);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const View<const int64_t> ids = k.ids(1);
    if (!distinct && internal::SuitsAddingInOrder<T>(dx, ids.size())) {
      const auto id = [=](int64_t i) { return *PartFor(ids, i, ids.cols, 1).data; };
      const auto row = [=, dy = k.dout()](int64_t i) {
        return PartFor(dy, i, ids.cols, dx.cols).data;
      };
      return internal::AddNarrowRows(ids.size(), id, row, dx);
    }
    if (!distinct) {
      const RowGroups groups(ids);
      SumGroups(k, groups, true, [&, to = dx.Zeroed()](int64_t group) {
        return to.Rows(groups.ids[group], groups.ids[group] + 1);
      });
      return;
    }
    const bool covers = ids.rows - std::count(ids.data, ids.data + ids.rows, -1) == dx.rows;
    const View<T> to = covers ? View<T>(dx) : dx.Zeroed();
    ParallelForEach(ids.rows, 2 * dx.cols + 20, [&, dy = k.dout()](int64_t i) {
      const int64_t id = *ids[i];
      if (id >= 0) internal::CopyRow(dy[i], to[id], dx.cols, dx.add());
    });
  }
};

constexpr std::string_view kNoCountsInStep =
    "scale_grad_by_frequency cannot be used inside a step, where the executors would count "
    "differently; look the ids up before the recurrence";

struct LookupOp {
  static constexpr OpTraits kTraits = {.name = "Lookup",
                                       .reads_inputs = {1},
                                       .reads_outputs = {},
                                       .sparse = {0},
                                       .scaled_by_rows = {0}};
  LookupOptions options;

  void Fields(FieldVisitor& visit) {
    visit("padding_index", options.padding_index);
    visit("scale_grad_by_frequency", options.scale_grad_by_frequency);
    visit("grad_scale", options.grad_scale);
  }

  void Infer(Rule& rule) const {
    InferGather(rule, "the ids");
    rule.Require(!options.scale_grad_by_frequency || !rule.in_step(1), kNoCountsInStep);
    const int64_t padding = options.padding_index.value_or(0);
    const int64_t rows = rule.shape(0)[0];
    rule.Require(
        !options.padding_index || (padding >= 0 && (padding < rows || rows == Rule::kUnknown)),
        "padding_index ", padding, " is out of range for ", rows, " rows");
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyPicked(k, 0);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const RowGroups groups(k.ids(1), options.padding_index.value_or(-1));
    const int64_t width = k.shape(0).cols();
    const auto fill = [&](absl::Span<T> values) {
      const auto row_of = [&](int64_t group) {
        return View<T>{values.data() + group * width, 1, width, width};
      };
      SumGroups(k, groups, false, row_of);
      if (options.grad_scale == 1 && !options.scale_grad_by_frequency) return;
      ParallelForEach(groups.size(), 2 * width + 20, [&](int64_t group) {
        const size_t count = options.scale_grad_by_frequency ? groups[group].size() : 1;
        const auto scale = static_cast<T>(options.grad_scale / static_cast<double>(count));
        simd::Zip<T>(simd::Binary::kMultiply, row_of(group), {&scale, 0, true}, row_of(group),
                     false);
      });
    };
    k.AddRows(0, {Tensor::Generate<T>(k.shape(0).With(0, groups.size()), fill),
                  Tensor::From<int64_t>(groups.ids)});
  }

  // It departs from the true tangent as the gradient does.
  Tensor Tangent(const Tangents& t) const {
    const Tensor& ids = t.in(1);
    Tensor rows = Lookup(t.din(0), ids);
    const auto by_id = [&](Tensor factor) {
      while (factor.rank() < rows.rank()) factor = Unsqueeze(factor, -1);
      return factor;
    };
    if (options.grad_scale != 1) rows = rows * options.grad_scale;
    if (options.scale_grad_by_frequency) {
      const Tensor all = Reshape(ids.WithLoD({}), {-1});
      const Tensor counts =
          IndexAdd(Tensor::Zeros({t.in(0).dim(0)}, DType::kInt64), all, Equal(all, all));
      rows = rows / by_id(Cast(Gather(counts, ids), rows.dtype()));
    }
    if (!options.padding_index) return rows;
    return Where(by_id(Equal(ids, static_cast<double>(*options.padding_index))), 0, rows);
  }
};

}  // namespace

Tensor Gather(const Tensor& x, const Tensor& index) { return Apply(GatherOp{}, {x, index}); }

Tensor Lookup(const Tensor& table, const Tensor& ids, const LookupOptions& options) {
  internal::Require(!options.scale_grad_by_frequency ||
                        internal::Tracer::Current(internal::Tracer::kStep) == nullptr,
                    "Lookup", kNoCountsInStep);
  return Apply(LookupOp{options}, {table, ids});
}

Tensor internal::GatherOrZero(const Tensor& x, const Tensor& index, bool distinct) {
  return Apply(GatherOp{.or_zero = true, .distinct = distinct}, {x, index});
}

}  // namespace lode
