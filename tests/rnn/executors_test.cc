// Random step functions on random LoDs: the executors against each other, and against themselves
// on other thread counts and in other batches.
#include <algorithm>
#include <cmath>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::ExpectNear;
using testing::Near;
using testing::RandomLoD;
using testing::RandomTensor;
using testing::SameBits;

// A batch, and all that a random cell may use. Every value in the cell is `width` wide.
struct Batch {
  Batch(const LoD& lod, int64_t width, uint64_t seed, DType dtype) : width(width) {
    const int64_t count = lod.sequences(0);
    const LoD other = RandomLoD(1, count, 3, seed + 1);
    const double scale = 1 / std::sqrt(2.0 * static_cast<double>(width));
    const auto add = [&](const Shape& shape, const LoD& levels = {}, double by = 1) {
      tensors.push_back(
          (RandomTensor(shape, seed * 16 + tensors.size(), dtype) * by).WithLoD(levels));
    };
    add({lod.rows(), width}, lod);
    add({lod.rows(), 2 * width}, lod);
    add({count, width});
    add({count, width});
    add({other.rows(), width}, other);
    add({width, width}, {}, scale);
    add({2 * width, 2 * width}, {}, scale);
    add({width});
    add({1, width});
    add({2 * width});
  }
  enum Name : uint8_t {
    kX,
    kWideX,
    kInitial,
    kStatic,
    kSource,
    kSquare,
    kWide,
    kBias,
    kRow,
    kWideBias
  };

  int64_t width;
  std::vector<Tensor> tensors;
};

// Draws ops, and their operands from all earlier values, so that values are shared, unused, fed to
// several memories, and output straight away.
void RandomCell(Step& step, const Batch& batch, uint64_t seed, bool with_dropout) {
  const std::vector<Tensor>& t = batch.tensors;
  uint64_t draws = 0;
  const auto below = [&](size_t bound) {
    return Random(seed).Below(draws++, static_cast<int64_t>(bound));
  };
  std::vector<Tensor> values = {step.Input(t[Batch::kX]), step.Static(t[Batch::kStatic])};
  const auto pick = [&] { return values[std::max(below(values.size()), below(values.size()))]; };
  const auto add_halves = [&](const Tensor& wide) {
    std::ranges::copy(Split(wide, 2), std::back_inserter(values));
  };
  std::vector<StepMemory> memories;
  for (int64_t i = below(4); i > 0; --i) {
    memories.push_back(below(2) == 0 ? step.Memory(t[Batch::kInitial]) : step.Memory(batch.width));
    values.push_back(memories.back().previous());
  }
  for (int64_t i = 1 + below(14); i > 0; --i) {
    const Tensor a = pick();
    const Tensor b = pick();
    const std::vector<std::function<Tensor()>> ops = {
        [&] { return a + b; },
        [&] { return Tanh(a * b); },
        [&] { return 1 - Sigmoid(a) - b * t[Batch::kRow]; },
        [&] { return a / (1 + b * b); },
        [&] { return MatMul(a, t[Batch::kSquare]) + b + t[Batch::kBias]; },
        [&] {
          return Affine(a, t[Batch::kSquare], t[Batch::kBias]) + MatMul(b, t[Batch::kSquare]);
        },
        [&] { return add_halves(Affine(Concat({a, b}), t[Batch::kWide], t[Batch::kWideBias])), b; },
        [&] {
          return add_halves(MatMul(Concat({a, b}), t[Batch::kWide]) + step.Input(t[Batch::kWideX])),
                 a;
        },
        [&] { return add_halves(step.Input(t[Batch::kWideX])), Tanh(values.back()) * b; },
        [&] { return Slice(Tanh(Concat({a, b})), 1, 1 + batch.width); },
        [&] { return Sum(Reshape(Concat({a, b}), {-1, 2, batch.width}), 1); },
        [&] { return Softmax(a) * Mean(b, 1, {.keep_axis = true}); },
        [&] { return LayerNorm(a, t[Batch::kBias], t[Batch::kBias], {.epsilon = 1}); },
        [&] { return Detach(a) * Tanh(b); },
        [&] { return with_dropout ? Dropout(a, 0.3, {.per_sequence = below(2) == 0}) : a; },
        [&] {
          const Tensor source = MatMul(step.StaticSequence(t[Batch::kSource]), t[Batch::kSquare]);
          const Tensor scores =
              Affine(Tanh(source + SequenceExpandAs(a, source)), t[Batch::kSquare]);
          const Tensor weights = SequenceSoftmax(with_dropout ? Dropout(scores, 0.2) : scores);
          if (below(4) == 0) step.Output(weights);
          return SequencePool(weights * source, Pool::kSum);
        },
    };
    values.push_back(ops[below(ops.size())]());
  }
  for (const StepMemory& memory : memories)
    memory.Update(below(4) == 0 ? values[below(values.size())] : Tanh(pick()));
  step.Output(values.back());
  for (int64_t i = below(3); i > 0; --i) step.Output(values[below(values.size())]);
}

// The outputs, the finals, and the gradient of every tensor.
std::vector<Tensor> Train(Batch batch, uint64_t seed, const RnnOptions& options) {
  SetRandomState({.seed = seed});
  Tape tape;
  std::vector<Tensor> watched;
  for (size_t i = 0; i < batch.tensors.size(); ++i) {
    if (i > 0 && Random(seed).Split("watch").Below(i, 5) == 0) continue;
    watched.push_back(batch.tensors[i] = tape.Watch(batch.tensors[i]));
  }
  const RnnResult run = DynamicRnn(
      batch.tensors[0].lod(), [&](Step& step) { RandomCell(step, batch, seed, true); }, options);
  std::vector<Tensor> results = run.outputs;
  results.insert(results.end(), run.finals.begin(), run.finals.end());
  Tensor loss = Sum(watched[0]);
  for (size_t i = 0; i < results.size(); ++i) {
    if (Random(seed).Split("use").Below(i, 4) == 0) continue;
    loss = loss + Sum(results[i] * RandomTensor(results[i].shape(), i, results[i].dtype()));
  }
  const Gradients gradients = tape.Backward(loss);
  for (const Tensor& tensor : watched) results.push_back(gradients[tensor]);
  return results;
}

TEST(Executors, AgreeOnValuesAndGradients) {
  for (uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Random random(seed);
    const DType dtype = seed % 4 == 0 ? DType::kFloat32 : DType::kFloat64;
    const LoD lod =
        RandomLoD(1, random.Below(0, seed % 10 == 1 ? 120 : 7), random.Below(1, 7), seed);
    const Batch batch(lod, 1 + random.Below(2, 18), seed, dtype);
    const bool reverse = seed % 3 == 0;
    ExpectNear(Train(batch, seed, {.reverse = reverse}),
               Train(batch, seed, {.reverse = reverse, .executor = Executor::kStepwise}),
               dtype == DType::kFloat32 ? 1e-3 : 1e-9);
  }
}

TEST(Executors, RecomputingGivesTheSameValuesAndGradients) {
  for (uint64_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Batch batch(RandomLoD(1, 200, 30, seed), 2, seed, DType::kFloat64);
    const bool reverse = seed % 2 == 0;
    ExpectNear(Train(batch, seed, {.reverse = reverse, .recompute = true}),
               Train(batch, seed, {.reverse = reverse}), 1e-9);
  }
}

TEST(Executors, GiveTheSameBitsOnAnyThreadCount) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    const Batch batch(RandomLoD(1, 70, 16, seed), 52, seed, DType::kFloat32);
    const Executor executor = seed % 8 == 0 ? Executor::kStepwise : Executor::kPlanned;
    EXPECT_TRUE(testing::SameBitsOnAnyThreadCount([&] {
      return Train(batch, seed, {.executor = executor});
    })) << seed;
  }
}

TEST(Executors, GiveASequenceTheSameBitsAloneAndInABatch) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    // Some batches are long enough to run in windows.
    const Batch batch(RandomLoD(1, seed % 10 == 1 ? 400 : 30, 12, seed), 21, seed, DType::kFloat32);
    const auto run = [&](const Batch& on) {
      return DynamicRnn(on.tensors[0].lod(), [&](Step& step) { RandomCell(step, on, seed, false); },
                        {.reverse = seed % 3 == 0,
                         .executor = seed % 4 == 0 ? Executor::kStepwise : Executor::kPlanned});
    };
    const auto pick = [&](const Tensor& all) {
      const auto sequence = static_cast<int64_t>(seed % 30);
      return internal::SliceItems(all, sequence, sequence + 1);
    };
    Batch alone = batch;
    for (int i = Batch::kX; i <= Batch::kSource; ++i) alone.tensors[i] = pick(batch.tensors[i]);
    const RnnResult together = run(batch);
    const RnnResult single = run(alone);
    for (size_t i = 0; i < single.outputs.size(); ++i)
      EXPECT_TRUE(SameBits(single.outputs[i], pick(together.outputs[i]))) << seed;
    for (size_t i = 0; i < single.finals.size(); ++i)
      EXPECT_TRUE(SameBits(single.finals[i], pick(together.finals[i]))) << seed;
  }
}

}  // namespace
}  // namespace lode
