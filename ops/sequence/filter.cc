#include "lode/ops/sequence/filter.h"

#include <algorithm>
#include <utility>

#include "lode/framework/storage.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/simd/depthwise.h"
#include "lode/ops/simd/direct.h"

namespace lode::internal {
namespace {

using simd::kPanel;

// Writes or adds each row of `from`, read as a matrix of `height` rows, transposed.
template <class T>
void TransposeEach(View<const T> from, int64_t height, View<T> to, bool add) {
  const int64_t width = from.cols / height;
  ParallelForEach(from.rows, 2 * from.cols, [&](int64_t r) {
    for (int64_t j = 0; j < width; ++j) {
      T* out = to[r] + j * height;
      const T* in = from[r] + j;
      for (int64_t i = 0; i < height; ++i) out[i] = add ? out[i] + in[i * width] : in[i * width];
    }
  });
}

// Rows with the group as their last axis. It copies only if that moves something.
template <class T>
class GroupLast {
 public:
  GroupLast(View<const T> x, int64_t groups)
      : room_(groups > 1 && x.cols > groups ? x.size() : 0), view_(x) {
    if (room_.data() == nullptr) return;
    const View<T> copy = {room_.data(), x.rows, x.cols, x.cols};
    TransposeEach(x, groups, copy, false);
    view_ = copy;
  }
  const View<const T>& view() const { return view_; }

 private:
  Scratch<T> room_;
  View<const T> view_;
};

// Calls `body(terms, first, last)` on chunks of the windows, or else of the rows, [begin, end). The
// terms are the rows of `from` that their taps meet.
template <class T, class Body>
void ForChunks(const Windows& windows, bool by_row, View<const T> from, int64_t begin, int64_t end,
               int64_t chunk, const Body& body) {
  const Scratch<const T*> table(std::min(chunk, end - begin) * windows.size());
  const Scratch<T> zeros(from.cols);
  std::fill_n(zeros.data(), from.cols, T{0});
  for (; begin < end; begin += chunk) {
    const int64_t last = std::min(begin + chunk, end);
    const T** next = table.data();
    const auto note = [&next, from, outside = zeros.data()](int64_t, int64_t, int64_t other) {
      *next++ = other < 0 ? outside : from[other];
    };
    by_row ? windows.ByRow(begin, last, note) : windows.ByWindow(begin, last, note);
    body(simd::Terms<T>{nullptr, table.data(), windows.size(), 1}, begin, last);
  }
}

template <class T>
simd::Source<T> FromElement(const simd::Source<T>& start, int64_t row, int64_t col) {
  return {start.data == nullptr ? nullptr : start.From(row).data + col, start.stride};
}

}  // namespace

template <class T>
Filter<T>::Filter(const Operand& weight, int64_t groups)
    : weight_(&weight),
      groups_(groups),
      outputs_(groups == 1 ? weight.rows : weight.rows / groups),
      inputs_(weight.type->shape[1]),
      size_(weight.type->shape[2]),
      across_(groups > 1 && groups >= outputs_) {}

template <class T>
Filter<T> Filter<T>::Transposed() const {
  Filter other = *this;
  std::swap(other.inputs_, other.outputs_);
  other.transposed_ = true;
  return other;
}

// A vector of multiply-adds a cycle, a pointer for each tap, and the row's traffic.
template <class T>
int64_t Filter<T>::Cycles() const {
  return Places(kPanel) / (across_ ? 8 : 16) + 3 * size_ + outputs_ * groups_;
}

// Whole tiles of either kernel. A product's repay bringing its weights into L2.
template <class T>
int64_t Filter<T>::ChunkRows() const {
  return across_ ? 48 : 192;
}

template <class T>
int64_t Filter<T>::Places(int64_t panel) const {
  return groups_ * (across_ ? outputs_ : (outputs_ + panel - 1) / panel * panel) * inputs_ * size_;
}

template <class T>
template <class Body>
void Filter<T>::ForWeights(int64_t panel, const Body& body) const {
  const int64_t group_places = Places(panel) / groups_;
  const int64_t output_index = (transposed_ ? 1 : inputs_) * size_;
  const int64_t input_index = (transposed_ ? outputs_ : 1) * size_;
  const int64_t input_place = across_ ? size_ * groups_ : panel;
  const int64_t tap_place = across_ ? groups_ : inputs_ * panel;
  ParallelForEach(groups_ * outputs_, 3 * inputs_ * size_ + 50, [&](int64_t row) {
    const int64_t g = row / outputs_;
    const int64_t o = row % outputs_;
    const int64_t index = g * outputs_ * inputs_ * size_ + o * output_index;
    const int64_t place = across_ ? o * inputs_ * input_place + g
                                  : g * group_places + o / panel * size_ * tap_place + o % panel;
    for (int64_t tap = 0; tap < size_; ++tap) {
      for (int64_t i = 0; i < inputs_; ++i)
        body(index + i * input_index + tap, place + i * input_place + tap * tap_place);
    }
  });
}

// The places that pad a panel are never read.
template <class T>
const T* Filter<T>::Packed(Buffer& spare) const {
  const auto pack = [&] {
    Buffer packed(Places(kPanel) * sizeof(T));
    ForWeights(kPanel, [to = packed.data<T>(), from = weight_->view<const T>().data](
                           int64_t index, int64_t place) { to[place] = from[index]; });
    return packed;
  };
  // No product's key ends in a negative number.
  const Storage::Key key = {weight_->data, {outputs_, inputs_, size_, -2 * groups_ - transposed_}};
  return Storage::Derived(weight_->storage, key, pack, spare).template data<T>();
}

template <class T>
void Filter<T>::Sum(const T* packed, const simd::Terms<T>& terms, const simd::Source<T>& start,
                    const View<T>& out) const {
  if (!across_) {
    for (int64_t g = 0; g < groups_; ++g) {
      const T* own = packed + g * simd::PanelCount(outputs_) * kPanel * inputs_ * size_;
      simd::SumProducts<T>(terms.FromColumn(g * inputs_), size_, inputs_,
                           simd::Paneled<T>::Packed(own, size_ * inputs_),
                           FromElement(start, 0, g * outputs_),
                           out.Cols(g * outputs_, (g + 1) * outputs_));
    }
    return;
  }
  // Each pair of an output and an input of the groups is a depthwise convolution.
  for (int64_t o = 0; o < outputs_; ++o) {
    const View<T> to = out.Cols(o * groups_, (o + 1) * groups_);
    for (int64_t i = 0; i < inputs_; ++i, packed += size_ * groups_) {
      simd::WeightedSums<T>(terms.FromColumn(i * groups_), {packed, size_, groups_, groups_},
                            i > 0 ? simd::Source<T>(to) : FromElement(start, 0, o * groups_), to);
    }
  }
}

template <class T>
template <class Body>
void Filter<T>::InOrder(View<const T> x, const T* bias, View<T> y, bool add,
                        const Body& body) const {
  if (y.size() == 0) return;
  if (!across_ || inputs_ * outputs_ == 1)
    return body(x, add ? simd::Source<T>(y) : simd::Source<T>(bias, 0), y);
  const GroupLast<T> from(x, groups_);
  const GroupLast<T> start({bias, bias != nullptr ? 1 : 0, y.cols, y.cols}, groups_);
  const Scratch<T> room(y.size());
  const View<T> to = {room.data(), y.rows, y.cols, y.cols};
  body(from.view(), simd::Source<T>(start.view().data, 0), to);
  TransposeEach<T>(to, outputs_, y, add);
}

template <class T>
void Filter<T>::Apply(const Windows& windows, View<const T> x, const T* bias, View<T> y,
                      bool add) const {
  InOrder(x, bias, y, add, [&](View<const T> from, simd::Source<T> start, View<T> to) {
    Buffer spare;
    const T* packed = Packed(spare);
    ParallelFor(to.rows, Cycles(), [&](int64_t begin, int64_t end) {
      ForChunks(windows, transposed_, from, begin, end, ChunkRows(),
                [&](const simd::Terms<T>& terms, int64_t first, int64_t last) {
                  Sum(packed, terms, FromElement(start, first, 0), to.Rows(first, last));
                });
    });
  });
}

template <class T>
void Filter<T>::Forward(const Windows& windows, View<const T> x, const T* bias, View<T> y) const {
  Apply(windows, x, bias, y, false);
}

template <class T>
void Filter<T>::Slide(const WindowOptions& options, View<const T> x, const T* bias,
                      View<T> y) const {
  InOrder(x, bias, y, false, [&](View<const T> from, simd::Source<T> start, View<T> to) {
    Buffer spare;
    Sum(Packed(spare), simd::Terms<T>::Of(from, options.stride, options.dilation), start, to);
  });
}

template <class T>
void Filter<T>::InputGradient(const Windows& windows, View<const T> dy,
                              const GradientView<T>& dx) const {
  Transposed().Apply(windows, dy, nullptr, dx, dx.add());
}

template <class T>
void Filter<T>::WeightGradient(const Windows& windows, View<const T> x, View<const T> dy,
                               const GradientView<T>& dw) const {
  if (dw.size() == 0) return;
  const GroupLast<T> from(x, across_ ? groups_ : 1);
  const GroupLast<T> slopes(dy, across_ ? groups_ : 1);
  // Writes the sum over some windows, or adds it.
  const auto sum = [&](const simd::Terms<T>& terms, View<const T> own, T* sums, bool add) {
    const int64_t parts = across_ ? outputs_ * inputs_ : groups_ * size_;
    ParallelForEach(parts, own.rows * Cycles() / parts, [&](int64_t part) {
      const int64_t rows = across_ ? size_ : inputs_;
      const int64_t cols = across_ ? groups_ : outputs_;
      const View<T> to = {sums + part * rows * cols, rows, cols, cols};
      const simd::Source<T> start = add ? simd::Source<T>(to) : simd::Source<T>();
      const int64_t outer = part / (across_ ? inputs_ : size_);
      const View<const T> right = own.Cols(outer * cols, (outer + 1) * cols);
      if (across_) {
        simd::WeightedSums<T>(terms.FromColumn(part % inputs_ * groups_).Transposed(), right, start,
                              to);
      } else {
        simd::SumOuterProducts<T>(terms.FromColumn(outer * inputs_), part % size_, own.rows,
                                  simd::Paneled<T>::Of(right), start, to);
      }
    });
  };
  // Fixed blocks of windows have a sum each, so that no order depends on the threads.
  const int64_t block = 4 * ChunkRows();
  const int64_t blocks = (dy.rows + block - 1) / block;
  const int64_t count = dw.size();
  const Scratch<T> sums((blocks + 1) * count);
  ParallelForEach(blocks, block * Cycles(), [&](int64_t b) {
    ForChunks(windows, false, from.view(), b * block, std::min((b + 1) * block, dy.rows),
              ChunkRows(), [&](const simd::Terms<T>& terms, int64_t first, int64_t last) {
                sum(terms, slopes.view().Rows(first, last), &sums[b * count], first > b * block);
              });
  });
  T* total = &sums[blocks * count];
  SumRows<T>({sums.data(), blocks, count, count}, total, false);
  ForWeights(outputs_, [total, to = dw.data, add = dw.add()](int64_t index, int64_t place) {
    to[index] = add ? to[index] + total[place] : total[place];
  });
}

template class Filter<float>;
template class Filter<double>;

Tensor FilterTangent(const Tangents& t) {
  const auto biased = [&](const Tensor& x, const Tensor& weight) {
    return t.changes(2) ? t.Again({x, weight, t.din(2)}) : t.Again({x, weight});
  };
  if (!t.changes(1)) return biased(t.din(0), t.in(1));
  const Tensor part = biased(t.in(0), t.din(1));
  return t.changes(0) ? part + t.Again({t.din(0), t.in(1)}) : part;
}

}  // namespace lode::internal
