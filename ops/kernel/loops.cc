#include "lode/ops/kernel/loops.h"

#include <algorithm>
#include <utility>

namespace lode::internal {
namespace {

using simd::Axis;
constexpr int kResult = Axis::kResult;
constexpr int kOne = Contraction::kOne;
// Rows this long lie so far apart that going down them would use few of the cache's sets.
constexpr int64_t kLongRun = 256;

// The axes that have no loop yet, outermost first.
class Axes {
 public:
  // Leaves out those of size 1, and merges neighbours that every slot runs through as one.
  explicit Axes(const Contraction& form) {
    const bool no_terms = form.work() == 0;
    for (Axis axis : form.axes) {
      if (axis.size == 1 || (no_terms && axis.summed())) continue;
      if (count_ > 0 && axis.Absorb(axes_[count_ - 1])) --count_;
      axes_[count_++] = axis;
    }
  }

  bool empty() const { return count_ == 0; }
  Axis TakeInnermost() { return axes_[--count_]; }

  // Takes out the longest axis that `fits`; one of size 1 if none does.
  template <class Fits>
  Axis TakeLongest(const Fits& fits) {
    int best = -1;
    for (int i = 0; i < count_; ++i) {
      if (fits(axes_[i]) && (best < 0 || axes_[i].size >= axes_[best].size)) best = i;
    }
    if (best < 0) return {};
    std::rotate(&axes_[best], &axes_[best] + 1, &axes_[0] + count_);
    return TakeInnermost();
  }

 private:
  std::array<Axis, 2 * Shape::kMaxRank + 1> axes_;
  int count_ = 0;
};

// Cuts a long run into rows of one strip each, so that memory is read in order.
Axis CutIntoRows(Axis& cols) {
  constexpr int64_t kStrip = 32;
  if (cols.size < 2 * kStrip || cols.size % kStrip != 0) return {};
  Axis rows = {cols.size / kStrip, cols.strides};
  for (int64_t& stride : rows.strides) stride *= kStrip;
  cols.size = kStrip;
  return rows;
}

}  // namespace

Loops::Loops(const Contraction& form, DType dtype, const std::array<int64_t, 5>& row_strides,
             bool add)
    : element_bytes_(SizeOf(dtype)), add_(add) {
  static constexpr float kFloatOne = 1;
  static constexpr double kDoubleOne = 1;
  one_ = dtype == DType::kFloat32 ? static_cast<const void*>(&kFloatOne) : &kDoubleOne;
  for (int slot = 0; slot < 4; ++slot) sources_[slot] = form.operands[slot] == kOne ? kOne : slot;
  const Axis batch = {2, row_strides};  // Its size is not known yet, but is not taken to be 1.
  nest_ = {.scales = form.scales, .terms = form.terms, .sums = form.sums() || batch.summed()};

  Axes axes(form);
  Axis& cols = nest_.cols;
  cols = axes.TakeLongest([](const Axis& axis) { return std::ranges::max(axis.strides) == 1; });
  const auto fits_rows = [&](const Axis& axis) {
    if (cols.summed()) return axis.strides[kResult] == 1;
    const auto splat = [&](int slot) { return axis.strides[slot] != 0 && cols.strides[slot] == 0; };
    return axis.summed() == nest_.sums && !(splat(0) && splat(1)) && !(splat(2) && splat(3));
  };
  if (form.work() == 0) {  // A sum of no terms, which reads nothing.
    nest_.rows = {0};
    sources_.fill(kOne);
    cols.strides = {0, 0, 0, 0, 1};
  } else if (!nest_.sums && (axes.empty() || cols.size >= kLongRun)) {
    nest_.rows = CutIntoRows(cols);
  }
  if (nest_.rows.size == 1) nest_.rows = axes.TakeLongest(fits_rows);

  if (nest_.rows.size == 1 && fits_rows(batch)) {
    nest_.rows = batch;
    batch_ = Place::kRows;
  } else if (axes.empty()) {
    nest_.outer = batch;
    batch_ = Place::kOuter;
  }
  if (!axes.empty()) nest_.outer = axes.TakeInnermost();
  while (!axes.empty()) around_[levels_++] = axes.TakeInnermost();
  if (batch_ == Place::kAround) around_[levels_++] = batch;

  OrderFactors();
  kernel_ = simd::KernelFor(nest_, dtype);
}

// Puts each term's factors in the order that the kernels want.
void Loops::OrderFactors() {
  const auto each_loop = [&](const auto& change) {
    for (Axis* axis : {&nest_.cols, &nest_.rows, &nest_.outer}) change(axis->strides);
    for (int level = 0; level < levels_; ++level) change(around_[level].strides);
  };
  each_loop([&](auto& strides) {
    for (int slot = 0; slot < 4; ++slot) strides[slot] *= sources_[slot] != kOne ? 1 : 0;
  });
  if (add_ && !nest_.sums) {  // What the result holds is a second term.
    nest_.terms = 2;
    nest_.scales[1] = 1;
    sources_[2] = kResult;
    each_loop([](auto& strides) { strides[2] = strides[kResult]; });
  }
  for (int first = 0; first < 2 * nest_.terms; first += 2) {
    const auto rank = [&](int slot) {
      const bool splat = nest_.cols.strides[slot] == 0;
      const simd::Reading reading = simd::ReadingOf(nest_, slot);
      return nest_.cols.summed() ? std::pair(int{splat}, int{reading == simd::Reading::kHeld})
                                 : std::pair(static_cast<int>(reading), int{splat});
    };
    if (rank(first) <= rank(first + 1)) continue;
    std::swap(sources_[first], sources_[first + 1]);
    each_loop([&](auto& strides) { std::swap(strides[first], strides[first + 1]); });
  }
}

void Loops::Run(const simd::Pointers& data, int64_t rows) {
  simd::Pointers own;
  for (int i = 0; i < 4; ++i) own[i] = sources_[i] == kOne ? one_ : data[sources_[i]];
  own[kResult] = data[kResult];
  if (batch_ == Place::kAround) {
    around_[levels_ - 1].size = rows;
  } else {
    (batch_ == Place::kRows ? nest_.rows : nest_.outer).size = rows;
  }
  const bool one_nest = levels_ == 0 || (levels_ == 1 && around_[0].size == 1);
  one_nest ? kernel_(nest_, own, add_) : RunFrom(levels_ - 1, own, add_);
}

void Loops::RunFrom(int level, simd::Pointers data, bool add) const {
  const Axis& axis = around_[level];
  for (int64_t i = 0; i < axis.size; ++i) {
    level == 0 ? kernel_(nest_, data, add) : RunFrom(level - 1, data, add);
    add |= axis.summed();
    for (int slot = 0; slot < 5; ++slot)
      data[slot] = static_cast<const std::byte*>(data[slot]) + axis.strides[slot] * element_bytes_;
  }
}

}  // namespace lode::internal
