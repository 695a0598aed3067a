#include "lode/ops/sequence/filter.h"

#include <algorithm>
#include <utility>

#include "lode/framework/storage.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/simd/depthwise.h"
#include "lode/ops/simd/direct.h"

namespace lode::internal {
namespace {

using simd::kPanel;

// The inputs in one part of a product's weights: whole tiles of any height.
constexpr int64_t kPartInputs = 48;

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

// Calls `body(terms, first, last)` on chunks of the windows [begin, end). The terms are the rows of
// `from` that their taps read.
template <class T, class Body>
void ForChunks(const Windows& windows, View<const T> from, int64_t begin, int64_t end,
               int64_t chunk, const Body& body) {
  const Scratch<const T*> table(std::min(chunk, end - begin) * windows.size());
  const Scratch<T> zeros(from.cols);
  std::fill_n(zeros.data(), from.cols, T{0});
  for (; begin < end; begin += chunk) {
    const int64_t last = std::min(begin + chunk, end);
    if (const int64_t row = windows.Inside(begin, last); row >= 0) {
      body(simd::Terms<T>::Of(from.Rows(row, from.rows), windows.stride(), windows.dilation()),
           begin, last);
      continue;
    }
    const T** next = table.data();
    const auto note = [&next, from, outside = zeros.data()](int64_t, int64_t, int64_t row) {
      *next++ = row < 0 ? outside : from[row];
    };
    windows.ByWindow(begin, last, note);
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
  const int64_t output_place = across_ ? inputs_ * input_place : 1;
  // Neighbouring outputs go together, since their places share cache lines.
  const int64_t bands = simd::PanelCount(outputs_);
  const int64_t cycles = 2 * std::min(outputs_, kPanel) * inputs_ * size_ + 50;
  ParallelForEach(groups_ * bands, cycles, [&](int64_t band) {
    const int64_t g = band / bands;
    const int64_t o = band % bands * kPanel;
    const int64_t count = std::min(kPanel, outputs_ - o);
    const int64_t first = across_ ? o * output_place + g
                                  : g * group_places + o / panel * size_ * tap_place + o % panel;
    for (int64_t i = 0; i < inputs_; ++i) {
      for (int64_t tap = 0; tap < size_; ++tap) {
        int64_t index = g * outputs_ * inputs_ * size_ + o * output_index + i * input_index + tap;
        int64_t place = first + i * input_place + tap * tap_place;
        for (int64_t n = count; n > 0; --n, index += output_index, place += output_place)
          body(index, place);
      }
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
void Filter<T>::Sum(const T* packed, int64_t tap, int64_t taps, const simd::Terms<T>& terms,
                    const simd::Source<T>& start, const View<T>& out) const {
  if (!across_) {
    for (int64_t g = 0; g < groups_; ++g) {
      const T* own = packed + (g * simd::PanelCount(outputs_) * size_ + tap) * inputs_ * kPanel;
      simd::SumProducts<T>(terms.FromColumn(g * inputs_), taps, inputs_,
                           simd::Paneled<T>::Packed(own, size_ * inputs_),
                           FromElement(start, 0, g * outputs_),
                           out.Cols(g * outputs_, (g + 1) * outputs_));
    }
    return;
  }
  // Each pair of an output and an input of the groups is a depthwise convolution.
  packed += tap * groups_;
  for (int64_t o = 0; o < outputs_; ++o) {
    const View<T> to = out.Cols(o * groups_, (o + 1) * groups_);
    for (int64_t i = 0; i < inputs_; ++i, packed += size_ * groups_) {
      simd::WeightedSums<T>(terms.FromColumn(i * groups_), {packed, taps, groups_, groups_},
                            i > 0 ? simd::Source<T>(to) : FromElement(start, 0, o * groups_), to);
    }
  }
}

template <class T>
template <class Body>
void Filter<T>::InOrder(View<const T> x, const T* bias, View<T> y, bool add,
                        const Body& body) const {
  if (y.size() == 0) return;
  Buffer spare;
  const T* packed = Packed(spare);
  if (!across_ || inputs_ * outputs_ == 1)
    return body(packed, x, add ? simd::Source<T>(y) : simd::Source<T>(bias, 0), y);
  const GroupLast<T> from(x, groups_);
  const GroupLast<T> start({bias, bias != nullptr ? 1 : 0, y.cols, y.cols}, groups_);
  const Scratch<T> room(y.size());
  const View<T> to = {room.data(), y.rows, y.cols, y.cols};
  body(packed, from.view(), simd::Source<T>(start.view().data, 0), to);
  TransposeEach<T>(to, outputs_, y, add);
}

template <class T>
void Filter<T>::Apply(const Windows& windows, View<const T> x, const T* bias, View<T> y, bool add,
                      int64_t top) const {
  const auto apply = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    ParallelFor(to.rows, Cycles(), [&](int64_t begin, int64_t end) {
      ForChunks(windows, from, top + begin, top + end, ChunkRows(),
                [&](const simd::Terms<T>& terms, int64_t first, int64_t last) {
                  Sum(packed, 0, size_, terms, FromElement(start, first - top, 0),
                      to.Rows(first - top, last - top));
                });
    });
  };
  InOrder(x, bias, y, add, apply);
}

template <class T>
void Filter<T>::Spread(const Windows& windows, View<const T> dy, const GradientView<T>& dx) const {
  const auto spread = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    const auto add = [&](int64_t tap, int64_t window, int64_t row, int64_t count) {
      const View<T> rows = {to[row], count, to.cols, windows.stride() * to.stride};
      Sum(packed, tap, 1, simd::Terms<T>::Of(from.Rows(window, window + count)), rows, rows);
    };
    ParallelFor(to.rows, Cycles() / windows.stride() + to.cols, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += ChunkRows()) {
        const int64_t last = std::min(begin + ChunkRows(), end);
        if (start.data == nullptr) to.Rows(begin, last).Fill(0);
        windows.ByRun(begin, last, add);
      }
    });
  };
  InOrder(dy, nullptr, dx, dx.add(), spread);
}

template <class T>
void Filter<T>::Forward(const Windows& windows, View<const T> x, const T* bias, View<T> y,
                        int64_t top) const {
  Apply(windows, x, bias, y, false, top);
}

template <class T>
void Filter<T>::Slide(const WindowOptions& options, View<const T> x, const T* bias,
                      View<T> y) const {
  const auto slide = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    Sum(packed, 0, size_, simd::Terms<T>::Of(from, options.stride, options.dilation), start, to);
  };
  InOrder(x, bias, y, false, slide);
}

template <class T>
void Filter<T>::InputGradient(const Windows& windows, View<const T> dy,
                              const GradientView<T>& dx) const {
  if (windows.stride() > 1) return Transposed().Spread(windows, dy, dx);
  Transposed().Apply(windows.Mirrored(), dy, nullptr, dx, dx.add());
}

template <class T>
int64_t Filter<T>::Parts() const {
  return across_ ? outputs_ * inputs_ : groups_ * size_ * ((inputs_ - 1) / kPartInputs + 1);
}

template <class T>
void Filter<T>::SumPart(int64_t part, const simd::Terms<T>& terms, View<const T> dy, T* sums,
                        bool add) const {
  if (across_) {
    const int64_t o = part / inputs_;
    const View<T> to = {sums + part * size_ * groups_, size_, groups_, groups_};
    return simd::WeightedSums<T>(terms.FromColumn(part % inputs_ * groups_).Transposed(),
                                 dy.Cols(o * groups_, (o + 1) * groups_), add ? to : View<T>(), to);
  }
  const int64_t matrices = groups_ * size_;
  const int64_t matrix = part % matrices;
  const int64_t g = matrix / size_;
  const int64_t i = part / matrices * kPartInputs;
  const View<T> to = {sums + (matrix * inputs_ + i) * outputs_, std::min(kPartInputs, inputs_ - i),
                      outputs_, outputs_};
  simd::SumOuterProducts<T>(terms.FromColumn(g * inputs_ + i), matrix % size_, dy.rows,
                            simd::Paneled<T>::Of(dy.Cols(g * outputs_, (g + 1) * outputs_)),
                            add ? to : View<T>(), to);
}

template <class T>
void Filter<T>::WeightGradient(const Windows& windows, View<const T> x, View<const T> dy,
                               const GradientView<T>& dw, const GradientView<T>& db) const {
  if (!dw || dw.size() == 0) return db ? SumRows(dy, db.data, db.add()) : void();
  const GroupLast<T> from(x, across_ ? groups_ : 1);
  const GroupLast<T> slopes(dy, across_ ? groups_ : 1);
  // Fixed blocks of windows have a sum each, so that no order depends on the threads. The larger
  // the sums, the longer the blocks that repay them.
  const int64_t count = dw.size();
  const int64_t block = (count > 16'384 ? 10 : 4) * ChunkRows();
  const int64_t blocks = (dy.rows + block - 1) / block;
  const int64_t parts = Parts();
  const Scratch<T> sums((blocks + 1) * count);
  const Scratch<T> biases(blocks * dy.cols);
  const int64_t cycles = std::min(block, dy.rows) * Cycles() / parts;
  ParallelFor(blocks * parts, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin / parts; b * parts < end; ++b) {
      const int64_t top = b * dy.rows / blocks;
      const auto sum = [&](const simd::Terms<T>& terms, int64_t first, int64_t last) {
        for (int64_t i = std::max(begin, b * parts); i < std::min(end, (b + 1) * parts); ++i)
          SumPart(i % parts, terms, slopes.view().Rows(first, last), &sums[b * count], first > top);
        if (db && begin <= b * parts)
          simd::SumRows(dy.Rows(first, last), &biases[b * dy.cols], first > top);
      };
      ForChunks(windows, from.view(), top, (b + 1) * dy.rows / blocks, ChunkRows(), sum);
    }
  });
  if (db) SumRows<T>({biases.data(), blocks, dy.cols, dy.cols}, db.data, db.add());
  const T* total = sums.data();
  if (blocks != 1) {
    total = &sums[blocks * count];
    SumRows<T>({sums.data(), blocks, count, count}, &sums[blocks * count], false);
  }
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
