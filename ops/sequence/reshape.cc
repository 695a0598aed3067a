// The ops that cut the elements of sequences into other rows, and move none.
#include "lode/ops/sequence/reshape.h"

#include <numeric>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/allowance.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/sequence.h"

namespace lode {
namespace {

// The kernels of such an op. They run only where a view will not do.
struct Recutting {
  static constexpr OpTraits TraitsOf(std::string_view name) {
    return {
        .name = name, .integers = true, .reads_inputs = {}, .reads_outputs = {}, .linear = true};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::CopyRow(k.in(0).data, k.out().data, k.out().size());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) internal::CopyRow(k.dout().data, k.din(0).data, k.dout().size(), k.din(0).add());
  }
};

struct SequenceReshapeOp : Recutting {
  static constexpr OpTraits kTraits = TraitsOf("SequenceReshape");
  int64_t width = 0;

  void Fields(FieldVisitor& visit) { visit("width", width); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const int level = internal::LevelOf(rule, 0);
    rule.Require(width > 0, "the width is ", width, ", but must be positive");
    const int64_t cols = internal::ProductOfSizes(rule.shape(0), 1, rule.shape(0).rank());
    if (cols == Rule::kUnknown) return rule.Output({Rule::kUnknown, width}, rule.lod(0));
    std::vector<int64_t> lengths = rule.lod(0).Lengths(level);
    for (size_t s = 0; s < lengths.size(); ++s) {
      const int64_t elements = lengths[s] * cols;
      rule.Require(elements % width == 0, "the ", elements, " elements of sequence ", s,
                   " do not fill rows of ", width);
      lengths[s] = elements / width;
    }
    const LoD lod = rule.lod(0).Outer(level).Nest(LoD::FromLengths({lengths}));
    rule.Output({lod.rows(), width}, lod);
    rule.OutputIsView(0);
  }

  Reach InTime(absl::Span<const Shape> operands) const {
    const int64_t cols = operands[0].cols();
    internal::Require(cols > 0, kTraits.name, "rows with no elements cannot stream");
    const int64_t unit = std::gcd(cols, width);
    const int64_t stride = width / unit;
    return {.span = stride,
            .stride = stride,
            .extra = 1 - stride,
            .same_everywhere = true,
            .spread = cols / unit,
            .exact = true};
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    const int64_t cols = k.in(0).cols;
    internal::CopyRow(k.in(0).data + first % cols * width % cols, k.out().data, k.out().size());
  }
};

struct RowsAsSequencesOp : Recutting {
  static constexpr OpTraits kTraits = TraitsOf("RowsAsSequences");

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const Shape& x = rule.shape(0);
    rule.Require(x.rank() >= 2, "x is ", x, ", but must be [N, height, ...]");
    const int levels = rule.lod(0).levels() + 1;
    if (x[0] == Rule::kUnknown || x[1] == Rule::kUnknown)
      return rule.Output(x.Without(1).With(0, Rule::kUnknown), internal::EmptyLoD(levels));
    internal::Spend(x[0] * sizeof(int64_t), "a sequence for each of ", x[0], " rows");
    const LoD lod = rule.lod(0).Nest(LoD::FromLengths({std::vector<int64_t>(x[0], x[1])}));
    rule.Output(x.Without(1).With(0, lod.rows()), lod);
    rule.OutputIsView(0);
  }
};

struct SequencesAsRowsOp : Recutting {
  static constexpr OpTraits kTraits = TraitsOf("SequencesAsRows");
  int64_t height = 0;

  void Fields(FieldVisitor& visit) { visit("height", height); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const LoD& lod = rule.lod(0);
    const int level = internal::LevelOf(rule, 0);
    rule.Require(height >= 0, "the height ", height, " is negative");
    const absl::Span<const int64_t> offsets = lod.Offsets(level);
    for (size_t s = 0; s + 1 < offsets.size(); ++s) {
      rule.Require(offsets[s + 1] - offsets[s] == height, "sequence ", s, " has ",
                   offsets[s + 1] - offsets[s], " rows where ", height,
                   " were expected. It is too short for an imported slice, or an op in WithinRows "
                   "that is no window, such as a convolution's, has changed their number");
    }
    const int64_t rows = rule.has_lengths(0) ? lod.sequences(level) : Rule::kUnknown;
    rule.Output(rule.shape(0).With(0, height).Inserting(0, rows), lod.Outer(level));
    rule.OutputIsView(0);
  }
};

}  // namespace

Tensor SequenceReshape(const Tensor& x, int64_t width) {
  return Apply(SequenceReshapeOp{{}, width}, {x});
}

Tensor internal::RowsAsSequences(const Tensor& x) { return Apply(RowsAsSequencesOp{}, {x}); }

Tensor internal::SequencesAsRows(const Tensor& x, int64_t height) {
  return Apply(SequencesAsRowsOp{{}, height}, {x});
}

}  // namespace lode
