#include "lode/ops/kernel/repeats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/simd/lookahead.h"

namespace lode::internal {
namespace {

// Copying an element costs as much as this many multiply-adds.
constexpr int64_t kCopy = 16;

template <class T>
View<T> Row(const View<T>& all, int64_t row) {
  return all.Rows(row, row + 1);
}

// Each row is compared with just one other, so a few repeats are missed.
template <class T>
class SeenRows {
 public:
  explicit SeenRows(View<const T> x)
      : x_(x),
        bits_(std::min(static_cast<int>(std::bit_width<uint64_t>(x.rows)) + 2, 16)),
        rows_(size_t{1} << bits_, -1) {}

  // The first row that was seen and is equal to this one, which is itself if it is new.
  int64_t See(int64_t row) {
    // Not Abseil's hash, whose seed changes from run to run: what is found orders a sum.
    std::array<uint64_t, 4> words;
    std::memcpy(words.data(), x_[row], sizeof(words));
    uint64_t hash = 0;
    for (const uint64_t word : words) hash = (hash + word) * 0x9E37'79B9'7F4A'7C15;
    int64_t& known = rows_[hash >> (64 - bits_)];
    if (known < 0 || std::memcmp(x_[known], x_[row], x_.cols * sizeof(T)) != 0) known = row;
    return known;
  }

 private:
  View<const T> x_;
  int bits_;
  PoolVector<int64_t> rows_;
};

// Takes the rows in order, as many at a time as have `block` new ones.
template <class T>
void MultiplyInBlocks(View<const T> x, const Factor<T>& b, const T* start, View<T> c,
                      int64_t block) {
  SeenRows<T> seen(x);
  const Scratch<int64_t> firsts(x.rows);
  const Scratch<T> room(block * (c.cols + x.cols));
  const View<T> results = {room.data(), block, c.cols, c.cols};
  const View<T> inputs = {results[block], block, x.cols, x.cols};
  simd::Lookahead& ahead = simd::Lookahead::OfThisThread();
  for (int64_t begin = 0, end = 0; begin < x.rows; begin = end) {
    int64_t count = 0;
    for (; end < x.rows && count < block; ++end) {
      firsts[end] = seen.See(end);
      if (firsts[end] == end) simd::Copy<T>(Row(x, end), Row(inputs, count++));
    }
    ahead.Clear();
    ahead.Add<T>(c.Rows(begin, end));
    Multiply<T>(inputs.Rows(0, count), b, {start, 0}, results.Rows(0, count));
    for (int64_t row = begin, next = 0; row < end; ++row)
      simd::Copy<T>(firsts[row] == row ? Row(results, next++) : Row(c, firsts[row]), Row(c, row));
  }
}

}  // namespace

template <class T>
bool RowsRepeat(View<const T> x, int64_t outputs) {
  constexpr int64_t kSample = 64;
  constexpr int kEnough = 7;
  // Wider results are scores for a vocabulary, whose copy would be a step's largest tensor.
  constexpr int64_t kMostOutputs = 4096;
  if (x.rows < kSample || std::min(x.cols, outputs) < 2 * kCopy || outputs > kMostOutputs)
    return false;
  // A stream's kernels must take the way that they rehearsed.
  if (ScratchReserve::InUse()) return false;
  // Not the very first: in a recurrence those are the memories that all sequences start from.
  const View<const T> sample = x.Rows(x.rows / 2 - kSample / 2, x.rows / 2 + kSample / 2);
  SeenRows<T> seen(sample);
  int repeats = 0;
  for (int64_t row = 0; row < kSample && repeats < kEnough; ++row)
    repeats += seen.See(row) != row ? 1 : 0;
  return repeats == kEnough;
}
template bool RowsRepeat(View<const float>, int64_t);
template bool RowsRepeat(View<const double>, int64_t);

template <class T>
void MultiplyRepeated(View<const T> x, const Factor<T>& b, const T* start, View<T> c) {
  // A block's results wait in L2, unless the weights are too large to stay there with them.
  constexpr int64_t kMostWeights = int64_t{160} * 1024;
  const int64_t block = std::min<int64_t>(b.matrix.size() <= kMostWeights ? 48 : 504, x.rows);
  const int64_t parts = std::clamp<int64_t>(x.rows / 48, 1, ThreadCount());
  ParallelForEach(parts, x.rows / parts * (b.matrix.size() / 32 + c.cols), [&](int64_t i) {
    const int64_t begin = i * x.rows / parts;
    const int64_t end = (i + 1) * x.rows / parts;
    MultiplyInBlocks(x.Rows(begin, end), b, start, c.Rows(begin, end), block);
  });
}
template void MultiplyRepeated(View<const float>, const Factor<float>&, const float*, View<float>);
template void MultiplyRepeated(View<const double>, const Factor<double>&, const double*,
                               View<double>);

template <class T>
MergedTerms<T>::MergedTerms(View<const T> all_x, View<const T> all_dy) : x(all_x), dy(all_dy) {
  if (!RowsRepeat(x, dy.cols)) return;
  SeenRows<T> seen(x);
  const Scratch<int64_t> firsts(x.rows);
  for (int64_t row = 0; row < x.rows; ++row) firsts[row] = seen.See(row);
  const RowGroups groups({firsts.data(), x.rows, 1, 1});
  const int64_t count = groups.size();
  if ((x.rows - count) * std::min(x.cols, dy.cols) < x.rows * kCopy) return;

  room_ = Buffer(count * (dy.cols + x.cols) * sizeof(T));
  const View<T> sums = {room_.data<T>(), count, dy.cols, dy.cols};
  const View<T> inputs = {sums[count], count, x.cols, x.cols};
  const auto term = [&](int64_t row) { return Row(all_dy, row); };
  ParallelForEach(count, x.cols + dy.cols * x.rows / count, [&](int64_t i) {
    // The last rows are the likeliest to be in cache still.
    const int64_t group = count - 1 - i;
    simd::Copy<T>(Row(all_x, groups.ids[group]), Row(inputs, group));
    SumPicked<T>(groups[group], term, Row(sums, group), false);
  });
  x = inputs;
  dy = sums;
}
template class MergedTerms<float>;
template class MergedTerms<double>;

}  // namespace lode::internal
