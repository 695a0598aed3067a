#include "lode/ops/sequence/filter.h"

#include <algorithm>
#include <utility>

#include "lode/framework/storage.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/scratch_matrix.h"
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

// Calls `body(terms, first, last)` on chunks of the results in the rows [begin, end). The terms are
// the cells of `from` that their taps read.
template <class T, class Body>
void ForChunks(const Grid& grid, View<const T> from, int64_t begin, int64_t end, int64_t chunk,
               const Body& body) {
  const Sweep& time = grid.time().sweep();
  const Scratch<const T*> table(std::min(chunk, end - begin) * grid.results() * grid.taps());
  const Scratch<T> zeros(from.cols);
  std::fill_n(zeros.data(), from.cols, T{0});
  for (; begin < end; begin += chunk) {
    const int64_t stop = std::min(begin + chunk, end);
    const int64_t first = begin * grid.results();
    const int64_t count = (stop - begin) * grid.results();
    if (const int64_t cell = grid.Inside(begin, stop); cell >= 0) {
      body(
          simd::Terms<T>::Of(from.Rows(cell, from.rows), time.stride, time.dilation * grid.cells()),
          first, first + count);
      continue;
    }
    const auto entry = [=, to = table.data()](int64_t i, int64_t tap) -> const T*& {
      return to[tap * count + i - first];
    };
    grid.ByWindow(
        begin, stop, [=](int64_t i, int64_t tap, int64_t cell) { entry(i, tap) = from[cell]; },
        [=, outside = zeros.data()](int64_t i, int64_t tap) { entry(i, tap) = outside; });
    body(simd::Terms<T>{nullptr, table.data(), 1, count}, first, first + count);
  }
}

// The same, but each result has one term: a copy of its whole window.
template <class T, class Body>
void ForUnfoldedChunks(const Grid& grid, View<const T> from, int64_t begin, int64_t end,
                       int64_t chunk, const Body& body) {
  const ScratchMatrix<T> windows(std::min(chunk, end - begin) * grid.results(),
                                 grid.taps() * from.cols);
  for (; begin < end; begin += chunk) {
    const int64_t stop = std::min(begin + chunk, end);
    grid.Unfold(from, begin, stop, windows.view);
    body(simd::Terms<T>::Of(windows.view), begin * grid.results(), stop * grid.results());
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
      size_(weight.type->shape.Product(2, weight.type->shape.rank())),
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
int64_t Filter<T>::ChunkRows(int64_t windows) const {
  return std::max<int64_t>((across_ ? 48 : 192) / windows, 1);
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
  const ScratchMatrix<T> room(y.rows, y.cols);
  body(packed, from.view(), simd::Source<T>(start.view().data, 0), room.view);
  TransposeEach<T>(room.view, outputs_, y, add);
}

template <class T>
void Filter<T>::Apply(const Grid& grid, View<const T> x, const T* bias, View<T> y, bool add,
                      int64_t top) const {
  const int64_t each = grid.results();
  const auto apply = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    ParallelFor(to.rows / each, each * Cycles(), [&](int64_t begin, int64_t end) {
      ForChunks(grid, from, top + begin, top + end, ChunkRows(each),
                [&, above = top * each](const simd::Terms<T>& terms, int64_t first, int64_t last) {
                  Sum(packed, 0, size_, terms, FromElement(start, first - above, 0),
                      to.Rows(first - above, last - above));
                });
    });
  };
  InOrder(x, bias, y, add, apply);
}

// With a stride most taps of a cell would be zeros, so it goes one tap at a time. Few outputs would
// leave a vector mostly empty; neighbouring taps reach neighbouring cells, and so go together.
template <class T>
void Filter<T>::Spread(const Grid& grid, View<const T> x, const T* bias, View<T> y,
                       bool add) const {
  if (!grid.strides()) return Apply(grid.Mirrored(), x, bias, y, add);
  const bool bundles = groups_ == 1 && outputs_ < kPanel && inputs_ * outputs_ > 0;
  Buffer spare;
  const View<const T> by_tap = bundles ? ByTap<T>(*weight_, spare) : View<const T>();
  const int64_t each = grid.cells();
  const auto spread = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    const auto add_run = [&](const TapRun& run, int64_t from_step, int64_t to_step) {
      const auto terms = simd::Terms<T>::Of(from.Rows(run.window, from.rows), from_step);
      const View<T> cells = {to[run.row], run.count, run.taps * to.cols, to_step * to.stride};
      if (!bundles) return Sum(packed, run.tap, 1, terms, cells, cells);
      const View<const T> taps = by_tap.Cols(run.tap * outputs_, (run.tap + run.taps) * outputs_);
      simd::SumProducts<T>(terms, 1, inputs_, simd::Paneled<T>::Of(taps), cells, cells);
    };
    const int64_t stride = grid.time().sweep().stride;
    const int64_t chunk = ChunkRows(grid.results()) * stride;
    const int64_t cycles = grid.results() * Cycles() / stride + each * to.cols;
    ParallelFor(to.rows / each, cycles, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += chunk) {
        const int64_t last = std::min(begin + chunk, end);
        const View<T> cells = to.Rows(begin * each, last * each);
        if (start.data == nullptr) cells.Fill(0);
        if (bias != nullptr) simd::Copy(start, cells);
        grid.ByRun(begin, last, bundles && to.contiguous(), add_run);
      }
    });
  };
  InOrder(x, bias, y, add, spread);
}

template <class T>
void Filter<T>::Slide(const WindowOptions& options, View<const T> x, const T* bias,
                      View<T> y) const {
  const auto slide = [&](const T* packed, View<const T> from, simd::Source<T> start, View<T> to) {
    Sum(packed, 0, size_, simd::Terms<T>::Of(from, options.stride, options.dilation), start, to);
  };
  InOrder(x, bias, y, false, slide);
}

// A part has a row for each input of one tap, and a tile of so few would wait for its own sums.
template <class T>
Filter<T> Filter<T>::ForParts() const {
  Filter other = *this;
  if (groups_ == 1 && inputs_ < 6) other.inputs_ *= std::exchange(other.size_, 1);
  return other;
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
void Filter<T>::WeightGradient(const Grid& grid, View<const T> x, View<const T> dy,
                               const GradientView<T>& dw, const GradientView<T>& db) const {
  if (!dw || dw.size() == 0) return db ? SumRows(dy, db.data, db.add()) : void();
  const GroupLast<T> from(x, across_ ? groups_ : 1);
  const GroupLast<T> slopes(dy, across_ ? groups_ : 1);
  // Fixed blocks of windows have a sum each, so that no order depends on the threads. The larger
  // the sums, the longer the blocks that repay them.
  const int64_t count = dw.size();
  const int64_t each = grid.results();
  const int64_t rows = dy.rows / each;
  const int64_t block = (count > 16'384 ? 10 : 4) * ChunkRows(each);
  const int64_t blocks = CeilingOf(rows, block);
  const Filter cut = ForParts();
  const int64_t parts = cut.Parts();
  const Scratch<T> sums((blocks + 1) * count);
  const Scratch<T> biases(blocks * dy.cols);
  const int64_t cycles = std::min(block, rows) * each * Cycles() / parts;
  ParallelFor(blocks * parts, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin / parts; b * parts < end; ++b) {
      const int64_t top = b * rows / blocks;
      const auto sum = [&](const simd::Terms<T>& terms, int64_t first, int64_t last) {
        const bool started = first > top * each;
        for (int64_t i = std::max(begin, b * parts); i < std::min(end, (b + 1) * parts); ++i)
          cut.SumPart(i % parts, terms, slopes.view().Rows(first, last), &sums[b * count], started);
        if (db && begin <= b * parts)
          simd::SumRows(dy.Rows(first, last), &biases[b * dy.cols], started);
      };
      const int64_t bottom = (b + 1) * rows / blocks;
      cut.size_ == size_ ? ForChunks(grid, from.view(), top, bottom, ChunkRows(each), sum)
                         : ForUnfoldedChunks(grid, from.view(), top, bottom, ChunkRows(each), sum);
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

template <class T>
View<const T> ByTap(const Operand& weight, Buffer& spare) {
  const int64_t inputs = weight.type->shape[1];
  const auto reorder = [&] {
    Buffer by_tap(weight.rows * weight.cols * sizeof(T));
    TransposeEach<T>(weight.view<const T>(), inputs,
                     {by_tap.data<T>(), weight.rows, weight.cols, weight.cols}, false);
    return by_tap;
  };
  // No other form's key has a negative sixth number.
  const Storage::Key key = {weight.data, {weight.rows, inputs, weight.cols, 0, 0, -1}};
  const T* data = Storage::Derived(weight.storage, key, reorder, spare).template data<T>();
  return {data, weight.rows, weight.cols, weight.cols};
}
template View<const float> ByTap(const Operand&, Buffer&);
template View<const double> ByTap(const Operand&, Buffer&);

Tensor FilterTangent(const Tangents& t) {
  const auto biased = [&](const Tensor& x, const Tensor& weight) {
    return t.changes(2) ? t.Again({x, weight, t.din(2)}) : t.Again({x, weight});
  };
  if (!t.changes(1)) return biased(t.din(0), t.in(1));
  const Tensor part = biased(t.in(0), t.din(1));
  return t.changes(0) ? part + t.Again({t.din(0), t.in(1)}) : part;
}

}  // namespace lode::internal
