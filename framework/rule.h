// What an op's shape and LoD rule works with.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "lode/framework/access.h"
#include "lode/framework/symbols.h"

namespace lode {

// A set of operands, by position. Position 63 stands for all later ones too.
class Operands {
 public:
  constexpr Operands() = default;
  constexpr Operands(std::initializer_list<int> positions) {
    for (const int position : positions) Add(position);
  }
  // Every operand.
  static constexpr Operands All() {
    Operands all;
    all.bits_ = ~uint64_t{0};
    return all;
  }

  // Adds an operand; tells whether one is in the set.
  constexpr void Add(int position) { bits_ |= Bit(position); }
  constexpr bool Has(int position) const { return (bits_ & Bit(position)) != 0; }

 private:
  static constexpr uint64_t Bit(int position) {
    return uint64_t{1} << (position < 63 ? position : 63);
  }
  uint64_t bits_ = 0;
};

namespace internal {

using SymbolTypes = absl::InlinedVector<SymbolType, 2>;

// What a rule concludes.
struct Verdict {
  enum Kind : uint8_t { kWholeBatch, kRowwise, kPerSequence };
  Kind kind = kWholeBatch;
  Operands lined_up = {};  // The others are shared by all rows, as weights are.
  DType dtype = DType::kFloat32;
  absl::InlinedVector<TensorType, 2> outputs = {};
  int64_t view_offset = -1;  // See `Rule::OutputIsView`.
  bool tiles = false;        // See `Rule::OutputInTiles`.

  // A tracer sets this beforehand. `symbols` then has the outputs, or the results of an op with
  // `Expand`, and says which of their sizes are unknown.
  bool for_tracer = false;
  SymbolTypes symbols = {};
  bool allows_unknown = false;  // See `Rule::AllowUnknown`.
  bool pins = false;            // Whether `Rule::Same` let a number pass for an unknown size.
  int results = 0;              // Outputs after these are saved for the gradient kernel only.
};

}  // namespace internal

// Checks an op's operands and declares its outputs. A rule first says how the op treats axis 0,
// with `Elementwise`, `Rowwise` or `PerSequence`. If it calls none, the op needs the whole batch
// and is refused inside a step function. There, step tensors look like an empty batch.
class Rule {
 public:
  Rule(std::string_view name, absl::Span<const Tensor> inputs, internal::Verdict& verdict)
      : name_(name), inputs_(inputs), verdict_(verdict) {
    for (const Tensor& input : inputs) open_ |= internal::Access::OriginOf(input).open_axes != 0;
  }

  // The op's name.
  std::string_view name() const { return name_; }
  // The number of operands, and each one's shape, dtype and LoD.
  int size() const { return static_cast<int>(inputs_.size()); }
  const Shape& shape(int i) const {
    const Shape& shown = type(i).shape;
    return sizes_.empty() ? shown : sizes_[i];
  }
  DType dtype(int i) const { return type(i).dtype; }
  const LoD& lod(int i) const { return type(i).lod; }
  // True if the operand is a step tensor, whose axis 0 is the live sequences.
  bool in_step(int i) const { return internal::Access::IsSymbol(inputs_[i]); }
  // True if the operand's LoD levels say what its rows are. They do in a step function, where one
  // with none has a row for each live sequence. Elsewhere an operand may just have lost its LoD.
  bool levels_matter(int i) const;
  // An operand's values, for outputs whose size depends on them. A step tensor has none; see
  // also `has_values`.
  template <Element T>
  absl::Span<const T> values(int i) const {
    const bool none = in_step(i) || (verdict_.allows_unknown && !has_values(i));
    return none ? absl::Span<const T>() : inputs_[i].data<T>();
  }

  // A size that differs from call to call of a compiled function.
  static constexpr int64_t kUnknown = internal::kUnknownSize;
  // Says, before anything else, that the rule is written for `Compile` too. There `shape` may then
  // hold `kUnknown`, unknown lengths show as a LoD of no sequences, and `values` may be empty. The
  // rule declares `kUnknown` for each size that follows from those. It runs again at each call, on
  // real operands, so it may skip the checks that need them.
  void AllowUnknown() {
    verdict_.allows_unknown = true;
    if (open_) ShowUnknown();
  }
  // Whether the rows and lengths of an operand are known, and whether its values are.
  bool has_lengths(int i) const {
    return internal::Access::OriginOf(inputs_[i]).open_axes % 2 == 0;
  }
  bool has_values(int i) const { return internal::Access::StorageOf(inputs_[i]) != nullptr; }
  // Whether two sizes, shapes or LoDs are equal, as far as they are known.
  bool Same(int64_t a, int64_t b) const { return a == b || (open_ && MayBeSame(a, b)); }
  bool Same(const Shape& a, const Shape& b) const { return a == b || (open_ && MayBeSame(a, b)); }
  bool Same(const LoD& a, const LoD& b) const { return a == b || (open_ && MayBeSame(a, b)); }

  // Throws unless there are from `least` to `most` operands; a file may give an op any number.
  void Takes(int least, int most) const {
    Require(size() >= least && size() <= most, "cannot take ", size(), " operands");
  }

  // The whole rule of an op whose operands and one output all have the same shape, dtype and LoD.
  void Elementwise();
  // Row r of each output depends on row r of `operands` alone, and on all of the other operands.
  // Checks that their rows and LoDs agree, and returns that LoD. The kernels may then be given any
  // range of rows, and the gradient kernel is asked for the other operands in a call of its own.
  const LoD& Rowwise(Operands operands);
  // The same for top-level sequences; an operand or output with no LoD has one row for each.
  void PerSequence(Operands operands);

  // Checks that `operands` have one dtype, which becomes the kernels' `T`. By default that is the
  // dtype of operand 0.
  void SameDType(Operands operands);
  // Checks that operand `i`, which users know as `name`, is int64.
  void RequireIds(int i, std::string_view name) const;
  // `axis` of operand `i`, counted from the front. Throws if there is none.
  int Axis(int i, int axis) const;

  // Declares the next output; by default it has the kernels' dtype.
  void Output(Shape shape, LoD lod = {}, std::optional<DType> dtype = {});
  // Declares an output that only the gradient kernel reads. These come last.
  void Saved(Shape shape, std::optional<DType> dtype = {});
  // Declares the next result of an op with `Expand`, whose rule allows unknown sizes. Rows that are
  // `kUnknown` leave the lengths unknown too, so only the depth of `lod` counts.
  void Result(const Shape& shape, const LoD& lod = {}, std::optional<DType> dtype = {});
  // Whether the op is being traced. Otherwise `Result` does nothing.
  bool tracing() const { return open_ || verdict_.for_tracer; }

  // Says that the one output is a run of operand 0's elements from `offset` on: within each row if
  // the op is row-wise. Where memory can be shared, the forward kernel is then skipped.
  void OutputIsView(int64_t offset) { verdict_.view_offset = offset; }
  // For an op that is not row-wise, and whose one output has the rows and the LoD of operand 0.
  // Says that the forward kernel may be given whole operands and a tile of the output, which has no
  // LoD and starts at row `call().first_row`. The gradient kernel gets all the rows, with no LoD.
  void OutputInTiles() { verdict_.tiles = true; }

  // Throws `Error` with the op's name and `parts`, always or unless `condition` holds.
  template <class... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    internal::Fail(name_, parts...);
  }
  template <class... Parts>
  void Require(bool condition, const Parts&... parts) const {
    if (!condition) Fail(parts...);
  }

 private:
  const internal::TensorType& type(int i) const {
    Require(i < size(), "needs at least ", i + 1, " operands, but has ", size());
    return internal::Access::Type(inputs_[i]);
  }
  void LineUp(internal::Verdict::Kind kind, Operands operands);
  void ShowUnknown();
  bool MayBeSame(int64_t a, int64_t b) const;
  bool MayBeSame(const Shape& a, const Shape& b) const;
  bool MayBeSame(const LoD& a, const LoD& b) const;
  internal::SymbolType AsSymbol(internal::TensorType type) const;

  std::string_view name_;
  absl::Span<const Tensor> inputs_;
  internal::Verdict& verdict_;
  bool open_ = false;         // Whether an operand has an unknown size.
  std::vector<Shape> sizes_;  // The operands' shapes with `kUnknown`, if the rule is to see that.
};

}  // namespace lode
