// Sizes that follow the length of a sequence.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/framework/tensor.h"

namespace lode::internal::onnx_import {

// Throws the `parts` as an `Error`, unless `condition` holds. Whoever catches it names the node.
template <class... Parts>
void Needs(bool condition, const Parts&... parts) {
  if (!condition) throw Error(Text(parts...));
}

// What a refusal adds if the file holds a length as a number.
inline constexpr std::string_view kForOneLength =
    "The file is for one length: import it with that shape, and no axis of time";

struct Length;

// A number, or what sums, multiples and rounded quotients make of one `Length`. That is a pattern
// which repeats with a period and grows by the same amount each time, so it is held exactly.
//
// An operation throws if its result has no such form, or if a comparison depends on the length.
// In a comparison, no number of rows is taken to be 0.
class Size {
 public:
  Size(int64_t number = 0) : first_{number} {}
  explicit Size(const Length& length) : length_(&length), first_{0}, growth_(1) {}
  // None unless it is a whole number, or a short binary fraction.
  static std::optional<Size> Of(double number);

  bool fixed() const { return length_ == nullptr; }
  bool grows() const { return growth_ > 0; }
  bool whole() const { return denominator_ == 1; }
  // Null if it is fixed.
  const Length* length() const { return length_; }
  // Throws unless it is fixed and whole.
  int64_t number() const;
  // Its value for one length, rounded down.
  int64_t At(int64_t length) const;
  // How many times as fast it grows as `other`, rounded down. 0 unless both are whole and grow.
  int64_t GrowthOver(const Size& other) const;
  // Its extremes, if it neither grows nor shrinks.
  std::optional<std::pair<int64_t, int64_t>> Bounds() const;
  // Its value for each sequence; or one value, if it is fixed. The function then throws for a
  // sequence that is too short for the pattern to hold.
  Tensor ForEachSequence(DType dtype) const;

  // The same as a number of rows: 0 for a sequence that is too short to have any.
  Size AsCount() const;
  Size Floor() const;
  Size Ceiling() const { return -(-*this).Floor(); }
  Size Truncated() const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);  // Exact.
  friend Size operator-(const Size& a) { return a * -1; }
  friend Size operator-(const Size& a, const Size& b) { return a + -b; }
  friend Size Larger(const Size& a, const Size& b);
  friend Size Smaller(const Size& a, const Size& b);

  // Whether they are the same function, be it of the lengths of two inputs.
  friend bool Alike(const Size& a, const Size& b);
  friend bool IsAtMost(const Size& a, const Size& b);
  friend bool IsEqual(const Size& a, const Size& b);

 private:
  __extension__ using Wide = __int128;

  // The size whose `numerator` at each length follows from those of `a` and `b`.
  static Size Tabulated(const Size& a, const Size& b, Wide period, Wide denominator,
                        absl::FunctionRef<Wide(int64_t)> numerator);
  static Size Combined(const Size& a, const Size& b, absl::FunctionRef<Wide(Wide, Wide)> combine);
  int64_t period() const { return std::ssize(first_); }
  Wide Numerator(int64_t length) const;
  // The larger of 0 and a size that grows.
  Size NoLessThanZero() const;
  // The length from which arithmetic on it is right. Below that it is 0, and not its pattern.
  int64_t ExactFrom() const;
  // Whether it grows, and is at least 1 or at least some number of rows.
  bool IsPositive() const;
  // Whether the sign of its numerator is as `holds` says for all lengths of one period from 1 on.
  bool StartsWith(absl::FunctionRef<bool(Wide)> holds) const;

  const Length* length_ = nullptr;
  std::vector<int64_t> first_;  // The numerators of one period, from the length 0 on.
  int64_t growth_ = 0;          // What each period adds to them.
  int64_t denominator_ = 1;
  int64_t holds_from_ = 0;  // The least length for which the pattern is its value.
  bool stops_at_zero_ = false;
  bool is_count_ = false;  // Whether it is the size of an axis.
};

// The length of the sequences of an input.
struct Length {
  Tensor input;
  int64_t declared = 0;  // If it is positive, the file was written for this length.
  // Tensors of the graph so far, one for each length of sequences.
  mutable std::vector<std::pair<Size, Tensor>> seen = {};
  // The lengths of those sequences that were cut to a longest one.
  mutable std::list<Length> capped = {};
};

// A tensor whose sequences have so many `rows`. It is undefined if the graph has had none like it.
Tensor TensorWith(const Size& rows);

}  // namespace lode::internal::onnx_import
