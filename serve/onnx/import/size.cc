#include "lode/serve/onnx/import/size.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lode/framework/allowance.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/compare.h"
#include "lode/ops/extend.h"
#include "lode/ops/gather.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence.h"

namespace lode::internal::onnx_import {
namespace {

constexpr int64_t kLongestPeriod = 1 << 16;
constexpr int64_t kFinestFraction = 1 << 20;
constexpr const char* kDependsOnLength = "the answer depends on the length of the sequence";

// The lengths of the sequences of `x`. It throws if one is shorter than `least`.
Tensor LengthsOfAtLeast(const Tensor& x, int64_t least) {
  const Tensor lengths = SequenceLengths(x);
  if (least == 0) return lengths;
  const Tensor zeros = lengths * 0;
  const Tensor front =
      SequenceSlice(SequencePositions(x), zeros, zeros + Tensor::From<int64_t>({least}, {}));
  return Maximum(lengths, SequenceLengths(front));
}

}  // namespace

std::optional<Size> Size::Of(double number) {
  const double scaled = number * kFinestFraction;
  if (!(std::abs(scaled) < 0x1p62) || scaled != std::trunc(scaled)) return std::nullopt;
  return Size(static_cast<int64_t>(scaled)) / kFinestFraction;
}

Size Size::Tabulated(const Size& a, const Size& b, Wide period, Wide denominator,
                     absl::FunctionRef<Wide(int64_t)> numerator) {
  const auto narrow = [](Wide number) {
    Needs(number >= -INT64_MAX && number <= INT64_MAX, "a size overflows");
    return static_cast<int64_t>(number);
  };
  Needs(period <= kLongestPeriod, "the strides come to more than ", kLongestPeriod);
  Spend(narrow(period) * sizeof(int64_t), "the arithmetic on sizes");
  Size size;
  size.first_.resize(narrow(period));
  size.growth_ = narrow(numerator(size.period()) - numerator(0));
  size.denominator_ = narrow(denominator);
  int64_t factor = std::gcd(size.growth_, size.denominator_);
  for (int64_t t = 0; t < size.period(); ++t)
    factor = std::gcd(factor, size.first_[t] = narrow(numerator(t)));
  for (int64_t& value : size.first_) value /= factor;
  size.growth_ /= factor;
  size.denominator_ /= factor;
  Needs(size.denominator_ <= kFinestFraction, "a size is too fine a fraction");
  if (size.growth_ == 0 && std::ranges::count(size.first_, size.first_[0]) == size.period()) {
    size.first_.resize(1);
  } else {
    size.length_ = a.fixed() ? b.length_ : a.length_;
    size.holds_from_ = std::max(a.ExactFrom(), b.ExactFrom());
  }
  return size;
}

Size Size::Combined(const Size& a, const Size& b, absl::FunctionRef<Wide(Wide, Wide)> combine) {
  Needs(a.fixed() || b.fixed() || a.length_ == b.length_, "it mixes the lengths of two inputs");
  return Tabulated(a, b, std::lcm(a.period(), b.period()), Wide{a.denominator_} * b.denominator_,
                   [&](int64_t t) {
                     return combine(a.Numerator(t) * b.denominator_,
                                    b.Numerator(t) * a.denominator_);
                   });
}

Size::Wide Size::Numerator(int64_t length) const {
  return first_[length % period()] + Wide{growth_} * (length / period());
}

int64_t Size::ExactFrom() const {
  Wide least = holds_from_;
  for (int64_t t = 0; stops_at_zero_ && t < period(); ++t) {
    if (first_[t] < 0) least = std::max(least, t + Wide{(-first_[t] - 1) / growth_} * period() + 1);
  }
  return static_cast<int64_t>(std::min<Wide>(least, INT64_MAX));
}

int64_t Size::number() const {
  Needs(fixed() && whole(), "a size follows the length of the sequence where it must be fixed");
  return first_[0];
}

int64_t Size::At(int64_t length) const {
  const Wide numerator = Numerator(length);
  const Wide below = (numerator - (numerator < 0 ? denominator_ - 1 : 0)) / denominator_;
  return static_cast<int64_t>(std::clamp<Wide>(below, -INT64_MAX, INT64_MAX));
}

int64_t Size::GrowthOver(const Size& other) const {
  if (!other.grows() || !whole() || !other.whole()) return 0;
  const Wide ratio = Wide{growth_} * other.period() / (Wide{other.growth_} * period());
  return static_cast<int64_t>(std::clamp<Wide>(ratio, 0, INT64_MAX));
}

std::optional<std::pair<int64_t, int64_t>> Size::Bounds() const {
  if (growth_ != 0 || !whole()) return std::nullopt;
  return std::pair(std::ranges::min(first_), std::ranges::max(first_));
}

Tensor Size::ForEachSequence(DType dtype) const {
  Tensor numerators = Tensor::From<int64_t>(first_);
  if (!fixed()) {
    const Tensor lengths = LengthsOfAtLeast(length_->input, holds_from_);
    const Tensor repeat = Tensor::From<int64_t>({period()}, {});
    numerators = Gather(numerators, lengths % repeat) +
                 lengths / repeat * Tensor::From<int64_t>({growth_}, {});
  }
  if (stops_at_zero_) numerators = Maximum(numerators, 0);
  return whole() ? Cast(numerators, dtype)
                 : Cast(numerators, dtype) / static_cast<double>(denominator_);
}

Size Size::NoLessThanZero() const {
  Size size = *this;
  size.stops_at_zero_ = grows();
  return size;
}

Size Size::AsCount() const {
  Size count = NoLessThanZero();
  count.is_count_ = grows();
  return count;
}

Size Size::Floor() const {
  const Wide longer = Wide{period()} * (denominator_ / std::gcd(growth_, denominator_));
  return Tabulated(*this, 0, longer, 1, [&](int64_t t) { return At(t); });
}

Size Size::Truncated() const {
  if (whole()) return *this;
  if (growth_ != 0) return grows() ? Floor() : Ceiling();
  return Tabulated(*this, 0, period(), 1, [&](int64_t t) { return Numerator(t) / denominator_; });
}

Size operator+(const Size& a, const Size& b) { return Size::Combined(a, b, std::plus()); }

Size operator*(const Size& a, const Size& b) {
  Needs(a.fixed() || b.fixed(), "it multiplies two lengths");
  const Size& factor = a.fixed() ? a : b;
  const Size& other = a.fixed() ? b : a;
  return Size::Tabulated(a, b, other.period(), Size::Wide{a.denominator_} * b.denominator_,
                         [&](int64_t t) { return other.Numerator(t) * factor.first_[0]; });
}

Size operator/(const Size& a, const Size& b) {
  Needs(b.fixed() && b.first_[0] != 0, "it divides by a length, or by zero");
  const Size::Wide sign = b.first_[0] < 0 ? -1 : 1;
  return Size::Tabulated(a, b, a.period(), sign * a.denominator_ * b.first_[0],
                         [&](int64_t t) { return sign * a.Numerator(t) * b.denominator_; });
}

bool Size::StartsWith(absl::FunctionRef<bool(Wide)> holds) const {
  for (int64_t t = 1; t <= period(); ++t) {
    if (!holds(Numerator(t))) return false;
  }
  return true;
}

bool Size::IsPositive() const {
  if (!grows()) return false;
  const auto covers = [&](const Size& least) {
    const Size gap = *this - least;
    return gap.growth_ >= 0 && gap.StartsWith([](auto n) { return n >= 0; });
  };
  return is_count_ || covers(1) ||
         std::ranges::any_of(length_->seen, [&](const auto& own) { return covers(own.first); });
}

Size Larger(const Size& a, const Size& b) {
  const int64_t gains = (b - a).growth_;
  if (gains == 0) return Size::Combined(a, b, [](auto x, auto y) { return std::max(x, y); });
  const Size& slower = gains > 0 ? a : b;
  const Size& faster = gains > 0 ? b : a;
  if (Alike(slower, 0)) return faster.NoLessThanZero();
  Needs(IsAtMost(slower, faster), kDependsOnLength);
  return faster;
}

Size Smaller(const Size& a, const Size& b) {
  const int64_t gains = (b - a).growth_;
  if (gains == 0) return -Larger(-a, -b);
  const Size& slower = gains > 0 ? a : b;
  const Size& faster = gains > 0 ? b : a;
  // min(max(n, 0), 1) is how an exported stream asks whether it has any of n rows.
  Needs(IsAtMost(slower, faster.stops_at_zero_ ? faster.AsCount() : faster), kDependsOnLength);
  return slower;
}

bool Alike(const Size& a, const Size& b) {
  if (a.fixed() != b.fixed()) return false;
  for (int64_t t = 0; t <= std::min(std::lcm(a.period(), b.period()), kLongestPeriod); ++t) {
    if (a.Numerator(t) * b.denominator_ != b.Numerator(t) * a.denominator_) return false;
  }
  return true;
}

bool IsAtMost(const Size& a, const Size& b) {
  const Size gap = b - a;
  if (gap.growth_ >= 0 && gap.StartsWith([](auto n) { return n >= 0; })) return true;
  if (gap.growth_ <= 0 && gap.StartsWith([](auto n) { return n < 0; })) return false;
  if (b.IsPositive() && a.fixed() && a.Ceiling().At(0) <= 1) return true;
  Needs(a.IsPositive() && b.fixed() && b.At(0) < 1, kDependsOnLength);
  return false;
}

bool IsEqual(const Size& a, const Size& b) {
  const auto is_beyond = [](const Size& x, const Size& y) {
    return x.IsPositive() && y.fixed() && y.At(0) < 1;
  };
  return !is_beyond(a, b) && !is_beyond(b, a) && IsAtMost(a, b) && IsAtMost(b, a);
}

Tensor TensorWith(const Size& rows) {
  if (rows.fixed()) return {};
  const auto& seen = rows.length()->seen;
  for (const auto& [own, tensor] : seen) {
    if (Alike(own, rows)) return tensor;
  }
  for (const auto& [own, tensor] : seen) {
    const Size more = rows - own;
    if (more.fixed()) return SequenceExtend(SequencePositions(tensor), 0, more.number());
  }
  for (const auto& [own, tensor] : seen) {
    const int64_t factor = rows.GrowthOver(own);
    if (factor < 2 || factor > kLongestPeriod) continue;
    const Size more = rows - own * factor;
    if (!more.fixed()) continue;
    const Tensor wide =
        Unsqueeze(SequencePositions(tensor), 1) * Tensor::Zeros({factor}, DType::kInt64);
    return SequenceExtend(SequenceReshape(wide, 1), 0, more.number());
  }
  return {};
}

}  // namespace lode::internal::onnx_import
