// The kernels one by one, on one thread, with the matrix product beside Eigen's.
#include <benchmark/benchmark.h>

#include <Eigen/Core>
#include <vector>

#include "lode/lode.h"
#include "lode/ops/kernel/product.h"

namespace lode {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Tensor Normal(const Shape& shape) { return init::Normal()(shape, DType::kFloat32, Random(1)); }

View<float> ViewOf(Matrix& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), matrix.cols()};
}

// Times `action`, which does `count` of what `unit` names.
template <class Action>
void Time(benchmark::State& state, const char* unit, int64_t count, const Action& action) {
  for ([[maybe_unused]] auto round : state) {
    action();
    benchmark::ClobberMemory();
  }
  state.counters[unit] =
      benchmark::Counter(static_cast<double>(count), benchmark::Counter::kIsIterationInvariantRate);
}

// y = x w, for the rows, inputs and outputs that the arguments give.
struct Product {
  explicit Product(const benchmark::State& state)
      : x(Matrix::Random(state.range(0), state.range(1))),
        w(Matrix::Random(state.range(1), state.range(2))),
        y(Matrix::Random(state.range(0), state.range(2))) {}
  int64_t flops() const { return 2 * x.rows() * w.size(); }
  Matrix x, w, y;
};

constexpr auto kShapes = [](auto* benchmark) {
  for (const int rows : {1, 2, 3, 4, 8, 32, 512}) benchmark->Args({rows, 128, 512});
  benchmark->Args({1, 16, 64})
      ->Args({1, 64, 256})
      ->Args({1, 512, 2048})
      ->Args({64, 16, 16})
      ->Args({512, 512, 128})
      ->Args({32, 512, 2048})
      ->Args({512, 200, 10'000})
      ->Args({512, 10'000, 200});
};

void LodeProduct(benchmark::State& state) {
  Product p(state);
  internal::Storage packed(0);
  Time(state, "flop", p.flops(), [&] {
    internal::Multiply<float>(ViewOf(p.x), {ViewOf(p.w), false, &packed}, {}, ViewOf(p.y));
  });
}
BENCHMARK(LodeProduct)->Apply(kShapes);

// Eigen chooses its instructions when it is compiled: give it the CPU's with --copt.
void EigenProduct(benchmark::State& state) {
  Product p(state);
  Time(state, "flop", p.flops(), [&] { p.y.noalias() = p.x * p.w; });
}
BENCHMARK(EigenProduct)->Apply(kShapes);

void LodeWeightGradient(benchmark::State& state) {
  Product p(state);
  Time(state, "flop", p.flops(),
       [&] { internal::MultiplyTransposed<float>(ViewOf(p.x), ViewOf(p.y), ViewOf(p.w), false); });
}
BENCHMARK(LodeWeightGradient)
    ->Args({512, 128, 512})
    ->Args({512, 512, 128})
    ->Args({512, 10'000, 200});

void EigenWeightGradient(benchmark::State& state) {
  Product p(state);
  Time(state, "flop", p.flops(), [&] { p.w.noalias() = p.x.transpose() * p.y; });
}
BENCHMARK(EigenWeightGradient)
    ->Args({512, 128, 512})
    ->Args({512, 512, 128})
    ->Args({512, 10'000, 200});

// An op on rows that fit L1, forward only.
void Rows(benchmark::State& state, Tensor (*op)(const Tensor&)) {
  const Tensor x = Normal({8, 384});
  Time(state, "elements", x.size(), [&] { op(x); });
}
BENCHMARK_CAPTURE(Rows, Multiply, [](const Tensor& x) { return x * x; });
BENCHMARK_CAPTURE(Rows, Sigmoid, Sigmoid);
BENCHMARK_CAPTURE(Rows, Tanh, Tanh);
BENCHMARK_CAPTURE(Rows, Softmax, [](const Tensor& x) { return Softmax(x); });
BENCHMARK_CAPTURE(Rows, LayerNorm, [](const Tensor& x) { return LayerNorm(x); });
BENCHMARK_CAPTURE(Rows, RmsNorm, [](const Tensor& x) { return RmsNorm(x); });
BENCHMARK_CAPTURE(Rows, UnitNormalize, [](const Tensor& x) { return UnitNormalize(x); });
BENCHMARK_CAPTURE(Rows, EuclideanNorm, [](const Tensor& x) { return EuclideanNorm(x); });

// A causal depthwise convolution of 256 channels over 16 sequences of 128, for a number of taps,
// and whether both gradients are taken too.
void Depthwise(benchmark::State& state) {
  const Tensor x = Normal({2048, 256}).WithLoD(LoD::FromLengths({std::vector<int64_t>(16, 128)}));
  const Convolution conv(Parameters(), 256, 256, state.range(0), {.causal = true, .groups = 256});
  Time(state, "rows", x.dim(0), [&] {
    if (state.range(1) == 0) return static_cast<void>(conv(x));
    Tape tape;
    tape.Backward(conv(tape.Watch(x)), x);
  });
}
BENCHMARK(Depthwise)->ArgsProduct({{4, 31}, {0, 1}});

// A chain of tiny ops, recorded and differentiated: the framework's own cost.
void SmallOpWithGradient(benchmark::State& state) {
  constexpr int64_t kOps = 1000;
  const Tensor values = Normal({1, 8});
  Time(state, "ops", kOps, [&] {
    Tape tape;
    const Tensor x = tape.Watch(values);
    Tensor y = x;
    for (int64_t i = 0; i < kOps; i += 2) y = Tanh(y * x);
    tape.Backward(Sum(y));
  });
}
BENCHMARK(SmallOpWithGradient);

// Tracing, planning and running a recurrence of one tiny step.
void OneTinyStep(benchmark::State& state) {
  const Lstm lstm(Parameters(), 4, 4);
  const Tensor x = Normal({1, 4}).WithLoD(LoD::FromLengths({{1}}));
  Time(state, "calls", 1, [&] { lstm(x); });
}
BENCHMARK(OneTinyStep);

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  lode::SetThreadCount(1);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
