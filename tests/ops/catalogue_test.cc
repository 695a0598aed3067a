// Every op of the table of cases, through every trial that applies to all ops.
#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/ops/cases.h"
#include "tests/ops/simd_targets.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
constexpr DType kFloat32 = DType::kFloat32;
constexpr DType kFloat64 = DType::kFloat64;

double Dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Compares a tensor with the next digest in `line`. Independent errors of relative size e move a
// weighted sum by about e times the norm, and one wrong element moves it by far more.
void ExpectDigest(const Tensor& tensor, std::istream& line, double tolerance) {
  static const std::vector<double> first = Formula(kLargestResult, 101);
  static const std::vector<double> second = Formula(kLargestResult, 102);
  size_t rank = 0;
  ASSERT_TRUE(line >> rank);
  std::vector<int64_t> shape(rank);
  for (int64_t& size : shape) line >> size;
  std::array<double, 6> expected = {};
  for (double& number : expected) line >> number;
  ASSERT_EQ(tensor.shape(), Shape(shape));
  const Tensor wide = Cast(tensor, kFloat64);
  const double* x = wide.data<double>().data();
  const int64_t n = tensor.size();
  const std::array<double, 6> actual = {std::sqrt(Dot(x, x, n)),
                                        Dot(x, first.data(), n),
                                        Dot(x, second.data(), n),
                                        x[0],
                                        x[n / 3],
                                        x[n - 1]};
  for (size_t i = 0; i < actual.size(); ++i) {
    const double scale = i < 3 ? expected[0] : expected[0] / std::sqrt(n);
    EXPECT_NEAR(actual[i], expected[i], tolerance * (1 + scale + std::abs(expected[i]))) << i;
  }
}

void ExpectPyTorch(Workload::Size size, DType dtype) {
  std::map<std::string, std::string> lines;
  std::ifstream file("tests/ops/testdata/ops.txt");
  for (std::string key; file >> key;) std::getline(file, lines[key]);
  const Workload workload(size, dtype);
  for (const Case& c : Cases()) {
    SCOPED_TRACE(c.name);
    std::istringstream line(lines.at((size == Workload::kSmall ? "small/" : "large/") + c.name));
    for (const Tensor& result : ValueAndGradients(c.function, workload.Tensors(c))) {
      ExpectDigest(result, line, dtype == kFloat32 ? 1e-5 : 1e-9);
    }
    EXPECT_TRUE((line >> std::ws).eof()) << "PyTorch has more results";
  }
}

TEST(Catalogue, MatchesPyTorchBelowTheParallelThreshold) {
  ExpectPyTorch(Workload::kSmall, kFloat32);
  ExpectPyTorch(Workload::kSmall, kFloat64);
}

TEST(Catalogue, MatchesPyTorchAboveTheParallelThreshold) {
  SetThreadCount(2);
  ExpectPyTorch(Workload::kLarge, kFloat32);
  ExpectPyTorch(Workload::kLarge, kFloat64);
  SetThreadCount(0);
}

TEST(Catalogue, EverySimdTargetMatchesPyTorchAndThoseWithFmaAgreeToTheBit) {
  const Workload workload(Workload::kSmall, kFloat32);
  std::map<std::string, Tensors> first;
  ForEachSimdTarget([&](bool has_fma) {
    ExpectPyTorch(Workload::kSmall, kFloat32);
    if (!has_fma) return;
    for (const Case& c : Cases()) {
      const Tensors results = ValueAndGradients(c.function, workload.Tensors(c));
      const Tensors& expected = first.try_emplace(c.name, results).first->second;
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(SameBits(results[i], expected[i])) << c.name;
      }
    }
  });
}

TEST(Catalogue, GivesTheSameBitsOnAnyThreadCount) {
  const Workload workload(Workload::kLarge, kFloat32);
  for (const Case& c : Cases()) {
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
      return ValueAndGradients(c.function, workload.Tensors(c));
    })) << c.name;
  }
}

TEST(Catalogue, GivesASequenceAloneTheBitsThatItHasInABatch) {
  const Workload workload(Workload::kLarge, kFloat32);
  for (const Case& c : Cases()) {
    if (c.scope == Case::kBatch) continue;
    const Tensor together = c.function(workload.Tensors(c));
    for (const int64_t s : {0, 1, 2, 14, 244}) {
      Tensors alone;
      for (const auto& [tensor, role] : workload.Operands(c)) {
        alone.push_back(role == Workload::kShared ? tensor
                                                  : internal::SliceItems(tensor, s, s + 1));
      }
      EXPECT_TRUE(SameBits(c.function(alone), internal::SliceItems(together, s, s + 1)))
          << c.name << ", sequence " << s;
    }
  }
}

TEST(Catalogue, TakesEmptyBatchesForwardAndBackward) {
  for (const Workload::Size size : {Workload::kNoSequences, Workload::kOnlyEmpties}) {
    const Workload workload(size, kFloat32);
    for (const Case& c : Cases()) {
      const Tensors results = ValueAndGradients(c.function, workload.Tensors(c));
      for (const Tensor& result : results) {
        for (const double value : Values(result)) ASSERT_TRUE(std::isfinite(value)) << c.name;
      }
      if (c.scope != Case::kRow) continue;
      EXPECT_EQ(results[0].lod(), workload.lod()) << c.name;
      for (const Tensor& result : results) {
        EXPECT_TRUE(Holds(result, std::vector<double>(result.size()))) << c.name;
      }
    }
  }
}

// `x` plus `zero`, which has a row for each live sequence. A matrix comes out as part of a wider
// one.
Tensor DependingOn(const Tensor& zero, const Tensor& x) {
  std::vector<int64_t> shape(x.rank(), 1);
  shape[0] = -1;
  const Tensor rows = x.lod().levels() > 0 ? SequenceExpandAs(zero, x) : zero;
  const Tensor wide = x.rank() == 2 ? Concat({x, x}) : x;
  const Tensor sum = wide + Cast(Reshape(rows, shape), x.dtype());
  return x.rank() == 2 ? Split(sum, 2)[1] : sum;
}

// A row of one zero for each live sequence, which depends on `y`.
Tensor ZeroFrom(Tensor y, DType dtype) {
  if (y.lod().levels() > 0) y = SequencePool(y, Pool::kSum);
  while (y.rank() > 1) y = Sum(y, -1);
  return 0 * Reshape(Cast(y, dtype), {-1, 1});
}

// The case, computed step by step. If `looped`, a memory keeps it from being hoisted.
Tensor InSteps(const Case& c, const Workload& workload, const Tensors& tensors, Executor executor,
               bool looped) {
  const LoD outer = c.scope == Case::kRow ? LoD() : LoD::FromLengths({{1, 0, 4}});
  const std::vector<Workload::Operand> operands = workload.Operands(c);
  const auto function = [&](Step& step) {
    const StepMemory memory = step.Memory(1, kFloat32);
    Tensors inputs = tensors;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (operands[i].role == Workload::kShared) continue;
      inputs[i] = step.Input(inputs[i].WithLoD(outer.Nest(inputs[i].lod())));
      if (looped) inputs[i] = DependingOn(memory.previous(), inputs[i]);
    }
    const Tensor result = c.function(inputs);
    memory.Update(looped ? ZeroFrom(result, kFloat32) : memory.previous());
    step.Output(result);
  };
  const Tensor output =
      DynamicRnn(outer.Nest(workload.lod()), function, {.level = 0, .executor = executor})
          .outputs[0];
  return output.WithLoD(output.lod().Inner(outer.levels()));
}

TEST(Catalogue, GivesTheSameValuesAndGradientsInsideAStep) {
  const Workload workload(Workload::kSmall, kFloat32);
  for (const Case& c : Cases()) {
    if (c.scope == Case::kBatch) continue;
    const Tensors expected = ValueAndGradients(c.function, workload.Tensors(c));
    for (const Executor executor : {Executor::kStepwise, Executor::kPlanned}) {
      for (const bool looped : {false, true}) {
        SCOPED_TRACE(c.name + (executor == Executor::kPlanned ? ", planned" : ", stepwise") +
                     (looped ? ", looped" : ""));
        Tensors actual;
        EXPECT_NO_THROW(actual = ValueAndGradients(
                            [&](const Tensors& tensors) {
                              return InSteps(c, workload, tensors, executor, looped);
                            },
                            workload.Tensors(c)));
        for (size_t i = 0; i < actual.size(); ++i) {
          EXPECT_TRUE(Near(actual[i], expected.at(i), 2e-5)) << "result " << i;
        }
      }
    }
  }
}

// An op that no check runs, to show that the walk below can fail.
struct Unchecked {
  static constexpr OpTraits kTraits = {.name = "Unchecked"};
  void Infer(Rule& rule) const { rule.Elementwise(); }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    k.out().Fill(0);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    k.din(0).Zeroed();
  }
};

// Checks the ops that have no twin in PyTorch, or that other tests compare with theirs.
void CheckTheOthers() {
  const auto check = [](const char* name, const Tensors& operands, const auto& function,
                        const GradientCheckOptions& options = {}) {
    const GradientCheck result = CheckGradient(function, operands, options);
    EXPECT_TRUE(result) << name << ": " << result.message;
  };
  const Tensor x = RandomTensor({9, 4}, 1, kFloat64).WithLoD(LoD::FromLengths({{4, 0, 5}}));
  const Tensor tags = Ragged<int64_t>({{0, 3, 3, 1}, {}, {2, 2, 1, 0, 3}});
  const Tensor row = RandomTensor({1, 4}, 2, kFloat64);
  check("Cast", {x}, [](const Tensors& v) { return Cast(Cast(v[0], kFloat32), kFloat64); },
        {.step = 0.01, .tolerance = 1e-4});
  check("Dropout", {x}, [](const Tensors& v) { return Dropout(v[0], 0.4); });
  check("Attention with dropout", {x, x * x}, [](const Tensors& v) {
    return Attention(v[0], v[1], v[0], {.heads = 2, .causal = true, .dropout = 0.4});
  });
  check("slopes", {x, x * x}, [](const Tensors& v) {
    return Jvp([](const Tensor& y) { return Tanh(y) + Sigmoid(y) + Gelu(y); }, v[0], v[1]).tangent;
  });
  check("the slope of LogGamma", {x * x + 0.5}, [](const Tensors& v) {
    return Jvp([](const Tensor& y) { return LogGamma(y); }, v[0], v[0]).tangent;
  });
  check("Grad in a step", {x}, [](const Tensors& v) {
    const auto cube = [](const Tensor& y) { return Sin(y) * y * y; };
    return DynamicRnn(v[0].lod(), [&](Step& step) { step.Output(Grad(cube, step.Input(v[0]))); })
        .outputs[0];
  });
  check("CtcLoss", {x},
        [](const Tensors& v) { return CtcLoss(v[0], Ragged<int64_t>({{1, 1}, {}, {3, 2}})); });
  check("TransducerLoss", {x, Sin(x)}, [](const Tensors& v) {
    return TransducerLoss(SequenceOuterAdd(v[0], v[1]),
                          Ragged<int64_t>({{1, 1, 2}, {}, {3, 2, 1, 3}}));
  });
  check("WithPrecision", {x},
        [](const Tensors& v) { return WithPrecision(v[0], Precision::kFloat32); });
  check("SpecAugment", {x}, [](const Tensors& v) { return SpecAugment(v[0], {1, 2, 1, 1, 1}); });
  check("CrfLoss", {x, RandomTensor({4, 4}, 3, kFloat64), Reshape(row, {4}), Sum(x, 0)},
        [&](const Tensors& v) { return CrfLoss(v[0], tags, {v[1], v[2], v[3]}); });
  check("a captured row", {x, row}, [](const Tensors& v) {
    return DynamicRnn(v[0].lod(),
                      [&](Step& step) { step.Output(Concat({step.Input(v[0]), v[1]})); })
        .outputs[0];
  });
}

TEST(Registry, EveryGradientKernelPassesAGradientCheck) {
  const Workload workload(Workload::kSmall, kFloat64);
  const Profile profile;
  for (const Case& c : Cases()) {
    if (c.function(workload.Tensors(c)).dtype() == DType::kInt64) continue;
    const GradientCheck check = CheckGradient(c.function, workload.Tensors(c));
    EXPECT_TRUE(check) << c.name << ": " << check.message;
  }
  CheckTheOthers();
  Apply(Unchecked{}, {Tensor::Zeros({1})});

  std::multiset<std::string_view> unchecked;
  for (const OpInfo& op : RegisteredOps()) {
    if (op.has_gradient_kernel) unchecked.insert(op.name);
  }
  // One at a time, so that an op cannot hide behind another of the same name.
  for (const Profile::Row& row : profile.rows()) {
    const auto op = unchecked.find(row.op);
    if (row.backward_calls > 0 && op != unchecked.end()) unchecked.erase(op);
  }
  EXPECT_EQ(unchecked, std::multiset<std::string_view>{"Unchecked"})
      << "add a case for each op but that one to tests/ops/cases.cc";
}

}  // namespace
}  // namespace lode::testing
