#include "lode/ops/activations.h"

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/unary.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using simd::Unary;

// What a function's slope is computed from; the other is not kept.
enum Known : uint8_t { kInput, kOutput };

struct Function {
  std::string_view name;
  Unary code;
  Known known;
};

// The formulas are in simd/unary.cc.
constexpr Function kTanh = {"Tanh", Unary::kTanh, kOutput};
constexpr Function kSigmoid = {"Sigmoid", Unary::kSigmoid, kOutput};
constexpr Function kRelu = {"Relu", Unary::kRelu, kOutput};

template <const Function& kFunction>
struct MapOp {
  static constexpr OpTraits kTraits = {
      .name = kFunction.name,
      .reads_inputs = kFunction.known == kInput ? Operands{0} : Operands{},
      .reads_outputs = kFunction.known == kOutput ? Operands{0} : Operands{}};

  void Infer(Rule& rule) const { rule.Elementwise(); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ParallelFor(k.out().rows, k.out().cols, [&](int64_t begin, int64_t end) {
      simd::Map(kFunction.code, k.in(0).Rows(begin, end), k.out().Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    const View<const T> known = kFunction.known == kInput ? k.in(0) : View<const T>(k.out());
    ParallelFor(dx.rows, dx.cols, [&](int64_t begin, int64_t end) {
      simd::MapGradient<T>(kFunction.code, known.Rows(begin, end), k.dout().Rows(begin, end),
                           {dx.Rows(begin, end), dx.request});
    });
  }
};

}  // namespace

Tensor Tanh(const Tensor& x) { return Apply(MapOp<kTanh>{}, {x}); }
Tensor Sigmoid(const Tensor& x) { return Apply(MapOp<kSigmoid>{}, {x}); }
Tensor Relu(const Tensor& x) { return Apply(MapOp<kRelu>{}, {x}); }

}  // namespace lode
