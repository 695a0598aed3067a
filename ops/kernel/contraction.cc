#include "lode/ops/kernel/contraction.h"

#include <algorithm>

#include "lode/framework/threads.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/loops.h"
#include "lode/ops/kernel/product.h"

namespace lode::internal {

int64_t Contraction::work() const {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

bool Contraction::sums() const { return std::ranges::any_of(axes, &Axis::summed); }

bool Contraction::copies() const {
  return terms == 1 && operands[1] == kOne && scales[0] == 1 && Aligned(0);
}

bool Contraction::Aligned(int slot) const {
  return !sums() && std::ranges::all_of(axes, [&](const Axis& axis) {
    return axis.size == 1 || axis.strides[slot] == axis.strides[kResult];
  });
}

bool Contraction::Vectorizes() const {
  return work() <= 1 || std::ranges::any_of(axes, [](const Axis& axis) {
           return axis.size > 1 && std::ranges::max(axis.strides) == 1;
         });
}

Contraction Contraction::GradientOf(int slot) const {
  const int other = slot ^ 1;
  Contraction gradient = {.operands = {0, operands[other] == kOne ? kOne : 1, kOne, kOne},
                          .scales = {scales[slot / 2], 1}};
  for (const auto& [size, strides] : axes)
    gradient.axes.push_back({size, {strides[kResult], strides[other], 0, 0, strides[slot]}});
  return gradient;
}

Contraction BroadcastForm(const std::array<const Shape*, 4>& factors, const Shape& result) {
  Contraction form;
  for (int axis = 1; axis < result.rank(); ++axis) {
    simd::Axis& own = form.axes.emplace_back(simd::Axis{result[axis]});
    own.strides[Contraction::kResult] = result.Product(axis + 1, result.rank());
    for (int slot = 0; slot < 4; ++slot) {
      const Shape* shape = factors[slot];
      const int at = shape != nullptr ? axis + shape->rank() - result.rank() : -1;
      if (at >= 0 && (*shape)[at] != 1) own.strides[slot] = shape->Product(at + 1, shape->rank());
    }
  }
  for (int slot = 0, next = 0; slot < 4; ++slot)
    form.operands[slot] = factors[slot] != nullptr ? next++ : Contraction::kOne;
  form.terms = factors[2] != nullptr ? 2 : 1;
  return form;
}

void Contract(const Contraction& form, absl::Span<const Operand> operands, Operands lined_up,
              int64_t rows, const Operand& result, bool shared) {
  const int64_t size = shared ? result.rows * result.cols : result.cols;
  if (size == 0) return;
  const DType dtype = result.type->dtype;
  const bool add = result.request == Request::kAdd;
  simd::Pointers data = {};
  std::array<int64_t, 5> strides = {};
  for (int slot = 0; slot < 4; ++slot) {
    const int i = form.operands[slot];
    if (i == Contraction::kOne) continue;
    data[slot] = operands[i].data;
    if (lined_up.Has(i)) strides[slot] = operands[i].stride;
  }
  // Only a gradient has a request. Its longest sum may be over a million rows that lie in one.
  constexpr int64_t kChain = 2048;
  const auto terms = [](const simd::Axis& axis) { return axis.summed() ? axis.size : 1; };
  const auto longest = std::ranges::max_element(form.axes, {}, terms);
  const bool is_long =
      result.request != Request::kSkip && longest != form.axes.end() && terms(*longest) > kChain;
  const int64_t cycles = form.work() / 4 + 10;
  WithFloat(dtype, [&]<class T>() {
    const auto run = [&](int64_t begin, int64_t end, View<T> to, bool onto) {
      const auto part = [&](const Contraction& own, int64_t first, View<T> sum, bool onto_sum) {
        simd::Pointers at = {};
        for (int slot = 0; slot < 4; ++slot) {
          if (data[slot] == nullptr) continue;
          at[slot] = static_cast<const T*>(data[slot]) + begin * strides[slot] +
                     (is_long ? first * longest->strides[slot] : 0);
        }
        at.back() = sum.data;
        std::array<int64_t, 5> by_row = strides;
        by_row.back() = shared ? 0 : sum.stride;
        Loops(own, dtype, by_row, onto_sum).Run(at, end - begin);
      };
      if (!is_long) return part(form, 0, to, onto);
      Contraction shorter = form;
      LongSum(0, longest->size, kChain, to, onto,
              [&](int64_t first, int64_t last, View<T> sum, bool onto_sum) {
                shorter.axes[longest - form.axes.begin()].size = last - first;
                part(shorter, first, sum, onto_sum);
              });
    };
    if (!shared) {
      return ParallelFor(rows, cycles, [&](int64_t begin, int64_t end) {
        run(begin, end, result.view<T>().Rows(begin, end), add);
      });
    }
    // Fixed blocks of rows, so that the order of the sum is fixed.
    constexpr int64_t kBlock = 128;
    const int64_t blocks = (rows + kBlock - 1) / kBlock;
    const Scratch<T> room(blocks * size);
    const View<T> sums = {room.data(), blocks, size, size};
    ParallelForEach(blocks, kBlock * cycles, [&](int64_t i) {
      run(i * kBlock, std::min((i + 1) * kBlock, rows), sums.Rows(i, i + 1), false);
    });
    SumRows<T>(sums, static_cast<T*>(result.data), add);
  });
}

void ContractForward(const Contraction& form, Operands lined_up, const Call& call) {
  Contract(form, absl::MakeConstSpan(call.operands, call.inputs), lined_up, call.out(0).rows,
           call.out(0));
}

void ContractBackward(const Contraction& form, Operands lined_up, const Call& call) {
  Operands given;
  for (int slot = 0; slot < 4; ++slot) {
    const int i = form.operands[slot];
    if (i == Contraction::kOne || call.din(i).request == Request::kSkip) continue;
    const int other = form.operands[slot ^ 1];
    Operand to = call.din(i);
    if (given.Has(i)) to.request = Request::kAdd;
    given.Add(i);
    const bool two = other != Contraction::kOne;
    Contract(form.GradientOf(slot), {call.dout(0), two ? call.in(other) : Operand()},
             two && lined_up.Has(other) ? Operands{0, 1} : Operands{0}, call.dout(0).rows, to,
             !lined_up.Has(i));
  }
}

}  // namespace lode::internal
