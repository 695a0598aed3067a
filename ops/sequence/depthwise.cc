#include "lode/ops/sequence/depthwise.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/windows.h"
#include "lode/ops/simd/depthwise.h"
#include "lode/ops/transpose.h"

namespace lode::internal {
namespace {

// The rows whose taps are looked up together: whole tiles of the kernel, and their pointers in L1.
constexpr int64_t kChunk = 48;
// The windows of one partial sum of the weights' gradient. Fixed, so that the order of the sum is.
constexpr int64_t kBlock = 4 * kChunk;

// The kernels of one call. Channels lie with the group last, so each pair of an output and an input
// of the groups is a depthwise convolution of one range of columns into another.
template <class T>
class Groups {
 public:
  // With no `options`, each row of operand 0 is one whole window.
  Groups(const Kernel<T>& k, const std::optional<WindowOptions>& options)
      : k_(k),
        outputs_(k.shape(1)[0]),
        inputs_(k.shape(1)[1]),
        size_(k.shape(1)[2]),
        groups_(k.shape(1)[3]),
        ends_{0, k.in(0).rows * size_, 0, k.in(0).rows},
        windows_(options ? Windows(size_, *options, k.lod(0).Offsets(-1), k.out_lod().Offsets(-1))
                         : Windows(size_, {.stride = size_, .padding = 0}, {&ends_[0], 2},
                                   {&ends_[2], 2})) {}

  // `zeros` is a row to read for padding.
  void Forward(const T* zeros) const {
    const View<T> y = k_.out();
    ParallelFor(y.rows, Cycles(), [&](int64_t begin, int64_t end) {
      ForPairs<true>(Rows(k_.in(0)), zeros, begin, end, [&](const Pair& p) {
        const View<T> to = p.Of(y, p.output);
        const T* bias = k_.size() > 2 ? k_.in(2).data + p.output : nullptr;
        simd::WeightedSums<T>(p.terms.FromColumn(p.input), p.Taps(k_.in(1).data),
                              p.input > 0 ? simd::Source<T>(to) : simd::Source<T>(bias, 0), to);
      });
    });
  }

  void InputGradient(const T* zeros) const {
    const View<T> dx = Rows<T>(k_.din(0));
    ParallelFor(dx.rows, Cycles(), [&](int64_t begin, int64_t end) {
      ForPairs<false>(k_.dout(), zeros, begin, end, [&](const Pair& p) {
        const View<T> to = p.Of(dx, p.input);
        simd::WeightedSums<T>(p.terms.FromColumn(p.output), p.Taps(k_.in(1).data),
                              StartOf(to, p.output > 0 || k_.din(0).add()), to);
      });
    });
  }

  void WeightGradient(const T* zeros) const {
    const View<const T> dy = k_.dout();
    const int64_t blocks = (dy.rows + kBlock - 1) / kBlock;
    const int64_t weights = k_.shape(1).elements();
    const Scratch<T> sums(blocks * weights);
    ParallelForEach(blocks, kBlock * Cycles(), [&](int64_t block) {
      const int64_t begin = block * kBlock;
      const int64_t end = std::min(begin + kBlock, dy.rows);
      ForPairs<true>(Rows(k_.in(0)), zeros, begin, end, [&](const Pair& p) {
        const View<T> to = p.Taps(&sums[block * weights]);
        simd::WeightedSums<T>(p.terms.FromColumn(p.input).Transposed(), p.Of(dy, p.output),
                              StartOf(to, p.begin > begin), to);
      });
    });
    SumRows<T>({sums.data(), blocks, weights, weights}, k_.din(1).data, k_.din(1).add());
  }

 private:
  // One output and one input of every group, on some rows.
  struct Pair {
    simd::Terms<T> terms;   // For each row and tap.
    int64_t begin, end;     // The rows.
    int64_t output, input;  // The first columns.
    int64_t first_weight, size, groups;

    template <class U>
    View<U> Of(const View<U>& all, int64_t column) const {
      return all.Rows(begin, end).Cols(column, column + groups);
    }
    template <class U>
    View<U> Taps(U* weights) const {
      return {weights + first_weight, size, groups, groups};
    }
  };

  static simd::Source<T> StartOf(const View<T>& to, bool add) {
    return add ? simd::Source<T>(to) : simd::Source<T>();
  }
  // For one row: a vector of multiply-adds a cycle, a pointer for each tap, and the row's traffic.
  int64_t Cycles() const { return k_.shape(1).elements() / 8 + 3 * size_ + outputs_ * groups_; }
  // Operand 0, or its gradient, with a row for each time step.
  template <class U>
  View<U> Rows(const View<U>& x) const {
    return k_.shape(0).rank() == 2 ? x : View<U>{x.data, x.rows * size_, groups_, groups_};
  }

  // Calls `body(pair)` on chunks of the windows, or else of the rows, [begin, end). The terms are
  // the rows of `from` that their taps meet.
  template <bool kByWindow, class Body>
  void ForPairs(View<const T> from, const T* zeros, int64_t begin, int64_t end,
                const Body& body) const {
    absl::InlinedVector<const T*, 1024> table(std::min(kChunk, end - begin) * size_);
    for (; begin < end; begin += kChunk) {
      const int64_t last = std::min(begin + kChunk, end);
      const T** next = table.data();
      const auto note = [&next, from, zeros](int64_t /*own*/, int64_t /*tap*/, int64_t other) {
        *next++ = other < 0 ? zeros : from[other];
      };
      kByWindow ? windows_.ByWindow(begin, last, note) : windows_.ByRow(begin, last, note);
      for (int64_t pair = 0; pair < outputs_ * inputs_; ++pair) {
        body(Pair{{table.data(), size_, 1},
                  begin,
                  last,
                  pair / inputs_ * groups_,
                  pair % inputs_ * groups_,
                  pair * size_ * groups_,
                  size_,
                  groups_});
      }
    }
  }

  const Kernel<T>& k_;
  int64_t outputs_, inputs_;  // Of one group.
  int64_t size_, groups_;
  std::array<int64_t, 4> ends_;  // Whole windows are one sequence, with a stride of their size.
  Windows windows_;
};

// Operands: x [N, inputs * groups], the weights [outputs, inputs, size, groups], and perhaps a bias
// [outputs * groups]. With no `options`, x is [N, size, groups].
struct GroupedConvOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceConv", .reads_inputs = {0, 1}, .reads_outputs = {}};
  std::optional<WindowOptions> options;

  void Infer(Rule& rule) const {
    const Shape& weight = rule.shape(1);
    const LoD lod = options ? InferWindows(rule, weight[2], *options) : rule.Rowwise({0});
    rule.SameDType(Operands::All());
    rule.Output({options ? lod.rows() : rule.shape(0)[0], weight[0] * weight[3]}, lod);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const std::vector<T> zeros(options ? k.in(0).cols : 0);
    Groups<T>(k, options).Forward(zeros.data());
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const std::vector<T> zeros(std::max(k.shape(0).back(), k.dout().cols));
    const Groups<T> groups(k, options);
    if (k.din(0)) groups.InputGradient(zeros.data());
    if (k.din(1)) groups.WeightGradient(zeros.data());
    if (k.size() > 2 && k.din(2)) SumRows(k.dout(), k.din(2).data, k.din(2).add());
  }
};

// Each row of `x`, read as a matrix [height, width], transposed.
Tensor TransposeEach(const Tensor& x, int64_t height, int64_t width) {
  if (height == 1 || width == 1) return x;
  return Reshape(Transpose(Reshape(x, {-1, height, width})), ShapeOf(x).With(0, -1));
}

Tensor Convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t groups,
                const std::optional<WindowOptions>& options) {
  const int64_t outputs = weight.dim(0) / groups;
  const Tensor taps = Reshape(weight, {groups, outputs, weight.dim(1), weight.dim(2)});
  std::vector<Tensor> operands = {TransposeEach(x, groups, weight.dim(1)),
                                  Permute(taps, {1, 2, 3, 0})};
  if (bias.defined()) operands.push_back(TransposeEach(bias, groups, outputs));
  return TransposeEach(Apply(GroupedConvOp{options}, operands), outputs, groups);
}

}  // namespace

Tensor ConvolveAcrossGroups(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const WindowOptions& options) {
  return Convolve(x, weight, bias, options.groups, options);
}

Tensor ConvolveWindows(const Tensor& windows, const Tensor& weight, const Tensor& bias) {
  return Convolve(windows, weight, bias, weight.dim(0), std::nullopt);
}

}  // namespace lode::internal
