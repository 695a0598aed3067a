// What the planner makes of a step with a matrix memory.
#include <gmock/gmock.h>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using ::testing::HasSubstr;
using testing::Near;
using ::testing::Not;
using testing::RandomTensor;

constexpr int64_t kHeads = 2;
constexpr int64_t kSize = 24;
constexpr int64_t kStateBytes = kHeads * kSize * kSize * 4;

// From the decays [live, heads], the keys, the values and the memory, to the next memory and what
// is read from it.
using Update = std::function<std::pair<Tensor, Tensor>(const Tensor& a, const Tensor& k,
                                                       const Tensor& v, const Tensor& s)>;

Tensor ByHead(const Tensor& a) { return Unsqueeze(Unsqueeze(a, 2), 3); }

const std::vector<Update> kSpellings = {
    [](auto& a, auto& k, auto& v, auto& s) {
      const Tensor next = ByHead(a) * s + Einsum("bhk,bhv->bhkv", k, v);
      return std::pair(next, Einsum("bhk,bhkv->bhv", k, next));
    },
    [](auto& a, auto& k, auto& v, auto& s) {
      const Tensor next = Unsqueeze(k, 3) * Unsqueeze(v, 2) + s * ByHead(a);
      return std::pair(next, Sum(next * Unsqueeze(k, 3), 2));
    },
    [](auto& a, auto& k, auto& v, auto& s) {
      const Tensor next = ByHead(a) * s + MatMul(Transpose(Unsqueeze(k, 2)), Unsqueeze(v, 2));
      return std::pair(next, Squeeze(MatMul(Transpose(next), Unsqueeze(k, 3)), 3));
    },
    [](auto& a, auto& k, auto& v, auto& s) {
      const Shape flat = {-1, kHeads, kSize * kSize};
      const Tensor outer = Transpose(Einsum("bhv,bhk->bhvk", v, k));
      const Tensor next = Reshape(Unsqueeze(a, 2) * Reshape(s, flat) + Reshape(outer, flat),
                                  {-1, kHeads, kSize, kSize});
      return std::pair(next, Sum(Unsqueeze(k, 3) * next, -2));
    }};

StepFunction Cell(const Tensor& x, const Update& update) {
  return [&](Step& step) {
    const std::vector<Tensor> parts =
        Split(step.Input(x), {kHeads, kHeads * kSize, kHeads * kSize});
    const StepMemory s = step.Memory({kHeads, kSize, kSize});
    const auto [next, read] = update(Sigmoid(parts[0]), Reshape(parts[1], {-1, kHeads, kSize}),
                                     Reshape(parts[2], {-1, kHeads, kSize}), s.previous());
    s.Update(next);
    step.Output(Tanh(read));
  };
}

Tensor Input(const std::vector<int64_t>& lengths) {
  const LoD lod = LoD::FromLengths({lengths});
  return (0.25 * RandomTensor({lod.rows(), kHeads * (1 + 2 * kSize)}, 1)).WithLoD(lod);
}

// The lines of the loop that run a kernel.
std::vector<std::string> Kernels(const std::string& plan) {
  std::istringstream text(plan.substr(plan.find("in the loop:")));
  std::vector<std::string> lines;
  std::string line;
  for (std::getline(text, line); std::getline(text, line) && line.starts_with(" ");) {
    if (!line.ends_with("a view")) lines.push_back(line);
  }
  return lines;
}

double ShownBytes(const std::string& plan) { return std::stod(plan.substr(plan.rfind(":\n") + 2)); }

TEST(Fuse, MakesOneUpdateAndOneReadingOfEverySpelling) {
  const Tensor x = Input({5, 2});
  const Tensor expected =
      DynamicRnn(x.lod(), Cell(x, kSpellings[0]), {.executor = Executor::kStepwise}).outputs[0];
  for (const Update& update : kSpellings) {
    const std::string plan = Explain(x.lod(), Cell(x, update)).Text();
    const std::vector<std::string> kernels = Kernels(plan);
    ASSERT_EQ(kernels.size(), 2) << plan;
    EXPECT_THAT(kernels[0], ::testing::ContainsRegex("fused from .*Multiply.*Add.*replayed"));
    EXPECT_THAT(kernels[1], Not(HasSubstr("replayed")));
    EXPECT_THAT(plan, ::testing::ContainsRegex("before the loop:.*Sigmoid.*after the loop:.*Tanh"));
    EXPECT_TRUE(Near(DynamicRnn(x.lod(), Cell(x, update)).outputs[0], expected));
  }
}

TEST(Fuse, IsNotClaimedByTheStepwiseExecutor) {
  const Tensor x = Input({5, 2});
  EXPECT_THAT(Explain(x.lod(), Cell(x, kSpellings[0]), {.executor = Executor::kStepwise}).Text(),
              Not(HasSubstr("fused")));
}

TEST(Replay, KeepsTheBytesThatExplainShowsAndFarFewerThanAMemoryForEachToken) {
  const Tensor values = Input({700, 300, 1000});
  const double shown = ShownBytes(Explain(values.lod(), Cell(values, kSpellings[0])).Text());
  EXPECT_LT(shown, kStateBytes / 4);

  Tape tape;
  const int64_t before = GetMemoryUse().in_use;
  const Tensor x = tape.Watch(values * 1);
  const Tensor loss = Sum(DynamicRnn(x.lod(), Cell(x, kSpellings[0])).outputs[0]);
  EXPECT_NEAR(static_cast<double>(GetMemoryUse().in_use - before) / 2000, shown, 0.05 * shown);
}

TEST(Tile, RunsAStageOfSeveralOpsAsALoopAndKeepsWhatExplainShows) {
  const Parameters parameters;
  const Linear into(parameters / "into", kHeads * (1 + 2 * kSize), kHeads * (1 + 2 * kSize));
  const Tensor values = Input({700, 300, 1000});
  const auto cell = [&](const Tensor& x) -> StepFunction {
    return [&](Step& step) {
      const std::vector<Tensor> g =
          Split(Silu(into(step.Input(x))), {kHeads, kHeads * kSize, kHeads * kSize});
      const auto unit = [](const Tensor& flat) {
        return 0.2 * RmsNorm(Reshape(flat, {-1, kHeads, kSize}));
      };
      const StepMemory s = step.Memory({kHeads, kSize, kSize});
      const auto [next, read] = kSpellings[0](Sigmoid(g[0]), unit(g[1]), unit(g[2]), s.previous());
      s.Update(next);
      step.Output(read);
    };
  };
  const double shown = ShownBytes(Explain(values.lod(), cell(values)).Text());
  Tape tape;
  const int64_t before = GetMemoryUse().in_use;
  const Tensor x = tape.Watch(values * 1);
  const Tensor loss = Sum(DynamicRnn(x.lod(), cell(x)).outputs[0]);
  EXPECT_NEAR(static_cast<double>(GetMemoryUse().in_use - before) / 2000, shown, 0.05 * shown);
  EXPECT_THAT(tape.Explain().Text(), Not(HasSubstr("Silu")));
}

TEST(Replay, GivesWayToWindowsWhereTooMuchWouldBeKept) {
  const Tensor values = Input({3000});
  const auto entries = [&](int64_t width) {
    Tape tape;
    const Tensor x = tape.Watch(values);
    DynamicRnn(x.lod(), [&](Step& step) {
      Cell(x, kSpellings[0])(step);
      step.Output(Sum(Softmax(Slice(step.Input(x), 0, 1) * Tensor::Zeros({width})), 1));
    });
    return tape.Explain().Text();
  };
  EXPECT_THAT(entries(10), Not(HasSubstr("Recompute")));
  EXPECT_THAT(entries(25'000), HasSubstr("Recompute"));
}

}  // namespace
}  // namespace lode
