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
constexpr Function kLeakyRelu = {"LeakyRelu", Unary::kLeakyRelu, kInput};
constexpr Function kGelu = {"Gelu", Unary::kGelu, kInput};
constexpr Function kGeluTanh = {"GeluTanh", Unary::kGeluTanh, kInput};
constexpr Function kSilu = {"Silu", Unary::kSilu, kInput};
constexpr Function kSoftplus = {"Softplus", Unary::kSoftplus, kInput};
constexpr Function kLogSigmoid = {"LogSigmoid", Unary::kLogSigmoid, kInput};
constexpr Function kExp = {"Exp", Unary::kExp, kOutput};
constexpr Function kLog = {"Log", Unary::kLog, kInput};
constexpr Function kSqrt = {"Sqrt", Unary::kSqrt, kOutput};
constexpr Function kAbs = {"Abs", Unary::kAbs, kInput};
constexpr Function kSin = {"Sin", Unary::kSin, kInput};
constexpr Function kCos = {"Cos", Unary::kCos, kInput};
constexpr Function kHuber = {"HuberLoss", Unary::kHuber, kInput};

// An op with no attributes costs no allocation, so only those that need a parameter hold one.
struct Plain {
  static constexpr double parameter = 0;  // NOLINT(readability-identifier-naming)
};
struct Parametric {
  double parameter;
};

template <const Function& kFunction, class Attributes = Plain>
struct MapOp : Attributes {
  static constexpr OpTraits kTraits = {
      .name = kFunction.name,
      .reads_inputs = kFunction.known == kInput ? Operands{0} : Operands{},
      .reads_outputs = kFunction.known == kOutput ? Operands{0} : Operands{},
      .in_place = true};

  void Infer(Rule& rule) const { rule.Elementwise(); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ParallelFor(k.out().rows, k.out().cols, [&](int64_t begin, int64_t end) {
      simd::Map(kFunction.code, k.in(0).Rows(begin, end), k.out().Rows(begin, end),
                this->parameter);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const View<const T> known = kFunction.known == kInput ? k.in(0) : View<const T>(k.out());
    ParallelFor(dx.rows, dx.cols, [&](int64_t begin, int64_t end) {
      simd::MapGradient<T>(kFunction.code, known.Rows(begin, end), k.dout().Rows(begin, end),
                           {dx.Rows(begin, end), dx.request}, this->parameter);
    });
  }
};

}  // namespace

Tensor Tanh(const Tensor& x) { return Apply(MapOp<kTanh>{}, {x}); }
Tensor Sigmoid(const Tensor& x) { return Apply(MapOp<kSigmoid>{}, {x}); }
Tensor Relu(const Tensor& x) { return Apply(MapOp<kRelu>{}, {x}); }
Tensor Gelu(const Tensor& x) { return Apply(MapOp<kGelu>{}, {x}); }
Tensor GeluTanh(const Tensor& x) { return Apply(MapOp<kGeluTanh>{}, {x}); }
Tensor Silu(const Tensor& x) { return Apply(MapOp<kSilu>{}, {x}); }
Tensor Softplus(const Tensor& x) { return Apply(MapOp<kSoftplus>{}, {x}); }
Tensor LogSigmoid(const Tensor& x) { return Apply(MapOp<kLogSigmoid>{}, {x}); }
Tensor Exp(const Tensor& x) { return Apply(MapOp<kExp>{}, {x}); }
Tensor Log(const Tensor& x) { return Apply(MapOp<kLog>{}, {x}); }
Tensor Sqrt(const Tensor& x) { return Apply(MapOp<kSqrt>{}, {x}); }
Tensor Abs(const Tensor& x) { return Apply(MapOp<kAbs>{}, {x}); }
Tensor Sin(const Tensor& x) { return Apply(MapOp<kSin>{}, {x}); }
Tensor Cos(const Tensor& x) { return Apply(MapOp<kCos>{}, {x}); }

Tensor LeakyRelu(const Tensor& x, double slope) {
  return Apply(MapOp<kLeakyRelu, Parametric>{{slope}}, {x});
}

Tensor internal::Huber(const Tensor& x, double delta) {
  return Apply(MapOp<kHuber, Parametric>{{delta}}, {x});
}

}  // namespace lode
