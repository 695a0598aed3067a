// Random cells with memories of rank 1 to 3: the executors against each other and against finite
// differences, and against themselves on other thread counts, in other batches and in streams.
#include <algorithm>
#include <cmath>
#include <map>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/allocations.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::ExpectNear;
using testing::Near;
using testing::RandomLoD;
using testing::RandomTensor;
using testing::SameBits;
using Tensors = std::vector<Tensor>;

// A value whose axes after the first are some of h, k and v, in any order.
struct Named {
  Tensor tensor;
  std::string axes;
};

// The tensors of a random cell, and the cell. With `wide` its matrices are large enough to be
// fused.
struct Model {
  Model(const LoD& lod, uint64_t seed, DType dtype, bool wide) : seed(seed) {
    const Random random = Random(seed).Split("sizes");
    const std::vector<int64_t> choices = {9, 12, 13, 16, 19, 32};
    sizes = {{'h', wide ? 4 : 1 + random.Below(0, 3)},
             {'k', wide ? choices[random.Below(1, 6)] : 1 + random.Below(1, 4)},
             {'v', wide ? choices[random.Below(2, 6)] : 1 + random.Below(2, 5)}};
    const auto add = [&](const Shape& shape, const LoD& levels = {}, double by = 1) {
      tensors.push_back(
          (RandomTensor(shape, seed * 16 + tensors.size(), dtype) * by).WithLoD(levels));
    };
    add({lod.rows(), sizes['h'] * (1 + sizes['k'] + sizes['v'])}, lod);
    add(ShapeOf(lod.sequences(0), "hkv"));
    add(ShapeOf(lod.sequences(0), "k"));
    add(ShapeOf(1, "hkv"));
    add({sizes['h'], sizes['v'], sizes['k']}, {}, 0.2);
    add({sizes['v'], sizes['v']}, {}, 0.2);
    add({sizes['v']});
  }
  enum Name : uint8_t { kX, kInitial, kStatic, kRow, kHeads, kSquare, kGain };

  Shape ShapeOf(int64_t rows, const std::string& axes) const {
    std::vector<int64_t> shape = {rows};
    for (const char axis : axes) shape.push_back(sizes.at(axis));
    return shape;
  }

  uint64_t seed;
  std::map<char, int64_t> sizes;
  Tensors tensors;
};

// Draws ops, their spellings, and their operands from all earlier values.
class RandomMatrixCell {
 public:
  RandomMatrixCell(const Model& model, Step& step, const Tensor& x, bool with_dropout)
      : model_(model), t_(model.tensors), with_dropout_(with_dropout) {
    const int64_t heads = model.sizes.at('h');
    const Tensors parts =
        Split(x, {heads, heads * model.sizes.at('k'), heads * model.sizes.at('v')});
    values_ = {{step.Static(t_[Model::kStatic]), "k"},
               {Sigmoid(parts[0]), "h"},
               {Reshape(parts[1], model.ShapeOf(-1, "hk")), "hk"},
               {Reshape(parts[2], model.ShapeOf(-1, "hv")), "hv"}};
    const Named outer = Product(values_[2], values_[3], "hkv");
    values_.push_back(outer);
    std::vector<std::pair<StepMemory, std::string>> memories;
    for (int64_t i = 1 + Below(3); i > 0; --i) {
      const std::string axes = i == 1 ? (Below(2) == 0 ? "hkv" : "hvk") : Shuffled(Subset("hkv"));
      const int64_t start = axes == "hkv" ? Below(4) : 0;
      const StepMemory memory = start < 2
                                    ? step.Memory(model.ShapeOf(1, axes).Without(0), x.dtype())
                                    : step.Memory(t_[start == 2 ? Model::kInitial : Model::kRow]);
      memories.emplace_back(memory, axes);
      values_.push_back({memory.previous(), axes});
    }
    for (int64_t i = 2 + Below(9); i > 0; --i) values_.push_back(Draw(Pick(), Pick()));
    for (const auto& [memory, axes] : memories) {
      Tensor next = Fit(Pick(), axes);
      if (Below(6) > 0)
        next = Fit(values_[1], axes) * memory.previous() +
               (Below(2) == 0 ? Tanh(next) : Fit(outer, axes));
      else
        next = Below(3) == 0 ? memory.previous() : Tanh(next);
      memory.Update(next);
      values_.push_back({next, axes});
    }
    step.Output(Product(values_[2], values_.back(), "hv").tensor);
    for (int64_t i = Below(3); i > 0; --i) step.Output(Pick().tensor);
  }

 private:
  int64_t Below(size_t bound) {
    return Random(model_.seed).Below(draws_++, static_cast<int64_t>(bound));
  }
  Named Pick() {
    const int64_t first = Below(values_.size());
    return values_[std::max(first, Below(values_.size()))];
  }
  static bool Has(const std::string& axes, char axis) { return axes.find(axis) != axes.npos; }
  static std::string Union(std::string a, const std::string& b) {
    for (const char axis : b) a += Has(a, axis) ? "" : std::string(1, axis);
    return a;
  }
  std::string Subset(std::string axes) {
    for (int64_t i = Below(axes.size()); i > 0; --i) axes.erase(Below(axes.size()), 1);
    return axes;
  }
  std::string Shuffled(std::string axes) {
    if (Below(3) == 0) std::swap(axes.back(), axes[Below(axes.size())]);
    return axes;
  }

  // `x` with all of `axes`, in that order; those that it lacks have size 1.
  Tensor Line(const Named& x, const std::string& axes) const {
    std::vector<int> order = {0};
    std::vector<int64_t> shape = {-1};
    for (const char axis : axes) {
      if (Has(x.axes, axis)) order.push_back(1 + static_cast<int>(x.axes.find(axis)));
      shape.push_back(Has(x.axes, axis) ? model_.sizes.at(axis) : 1);
    }
    return Reshape(Permute(x.tensor, order), shape);
  }
  // `x` averaged over the axes that are not wanted, and stretched along those that it lacks.
  Tensor Fit(Named x, const std::string& axes) const {
    for (size_t i = x.axes.size(); i-- > 0;) {
      if (!Has(axes, x.axes[i])) x = {Mean(x.tensor, static_cast<int>(i) + 1), x.axes.erase(i, 1)};
    }
    const Tensor lined = Line(x, axes);
    if (x.axes.size() == axes.size()) return lined;
    return lined + Tensor::Zeros(model_.ShapeOf(1, axes), lined.dtype());
  }

  // The product of two values, summed down to those of `out` that they have, in one of three
  // spellings.
  Named Product(const Named& a, const Named& b, std::string out) {
    const std::string all = Union(a.axes, b.axes);
    std::erase_if(out, [&](char axis) { return !Has(all, axis); });
    if (out.empty()) out = all;
    std::string both, left, right, summed;
    for (const char axis : all) {
      (!Has(out, axis)      ? summed
       : !Has(b.axes, axis) ? left
       : !Has(a.axes, axis) ? right
                            : both) += axis;
    }
    const bool shared = std::ranges::all_of(
        summed, [&](char axis) { return Has(a.axes, axis) && Has(b.axes, axis); });
    const int64_t spelling = Below(3);
    if (spelling == 0)
      return {Einsum("b" + a.axes + ",b" + b.axes + "->b" + out, a.tensor, b.tensor), out};
    if (spelling == 1 && shared) {
      const auto matrices = [&](const Named& x, const std::string& rows, const std::string& cols) {
        const auto size = [&](const std::string& axes) {
          return model_.ShapeOf(1, axes).elements();
        };
        return Reshape(Line(x, both + rows + cols), {-1, size(both), size(rows), size(cols)});
      };
      const Tensor product = MatMul(matrices(a, left, summed), matrices(b, summed, right));
      return {Line({Reshape(product, model_.ShapeOf(-1, both + left + right)), both + left + right},
                   out),
              out};
    }
    Named product = {Line(a, all) * Line(b, all), all};
    for (const char axis : summed) {
      const size_t place = product.axes.find(axis);
      product = {Sum(product.tensor, static_cast<int>(place) + 1), product.axes.erase(place, 1)};
    }
    return {Line(product, out), out};
  }

  Named Draw(const Named& a, const Named& b) {
    const std::string all = Shuffled(Union(a.axes, b.axes));
    const Tensor x = Line(a, all);
    const Tensor y = Line(b, all);
    const std::vector<std::function<Named()>> ops = {
        [&] { return Named{x + y, all}; },
        [&] { return Named{0.5 * x - x * Sigmoid(y), all}; },
        [&] { return Named{x / (1 + y * y), all}; },
        [&] { return Named{Exp(-(x * x)) * y, all}; },
        [&] { return Named{Maximum(x, y + 0.125), all}; },
        [&] { return Named{AddProduct(x, x, Tanh(y), {.alpha = -0.25, .beta = 0.5}), all}; },
        [&] { return Named{Detach(a.tensor) * 0 + a.tensor, a.axes}; },
        [&] { return Named{with_dropout_ ? Dropout(a.tensor, 0.3) : a.tensor, a.axes}; },
        [&] { return Named{Tanh(Product(a, b, all).tensor), all}; },
        [&] {
          const Named product = Product(a, b, Subset(all));
          return Named{Tanh(0.25 * product.tensor), product.axes};
        },
        [&] { return Named{Fit(a, "hkv") * t_[Model::kRow] - t_[Model::kGain], "hkv"}; },
        [&] {
          return Named{RmsNorm(Fit(a, "hkv"), Below(2) == 0 ? t_[Model::kGain] : Tensor(), {1}),
                       "hkv"};
        },
        [&] { return Named{Einsum("bhv,hvk->bhk", Fit(a, "hv"), t_[Model::kHeads]), "hk"}; },
        [&] { return Named{MatMul(Fit(a, "khv"), t_[Model::kSquare]), "khv"}; },
        [&] {
          const Tensor flat = Reshape(a.tensor, {-1, model_.ShapeOf(1, a.axes).elements()});
          return Named{Reshape(0.5 * flat + flat * Tanh(flat), model_.ShapeOf(-1, a.axes)), a.axes};
        },
        [&] {
          return Named{Slice(Concat({a.tensor, Tanh(a.tensor)}), 1, 1 + a.tensor.dim(1)), a.axes};
        },
    };
    return ops[Below(ops.size())]();
  }

  const Model& model_;
  const Tensors& t_;
  bool with_dropout_;
  uint64_t draws_ = 0;
  std::vector<Named> values_;
};

// The outputs, then the finals.
Tensors Recur(const Model& model, const RnnOptions& options, bool with_dropout = false) {
  const Tensor& x = model.tensors[Model::kX];
  RnnResult run = DynamicRnn(
      x.lod(), [&](Step& step) { RandomMatrixCell(model, step, step.Input(x), with_dropout); },
      options);
  run.outputs.insert(run.outputs.end(), run.finals.begin(), run.finals.end());
  return run.outputs;
}

Tensor Loss(const Tensors& results, uint64_t seed) {
  Tensor loss = Sum(results[0]);
  for (size_t i = 0; i < results.size(); ++i) {
    if (Random(seed).Split("use").Below(i, 4) > 0)
      loss = loss + Sum(results[i] * RandomTensor(results[i].shape(), i, results[i].dtype()));
  }
  return loss;
}

// Those, and the gradients of most tensors.
Tensors Train(Model model, const RnnOptions& options) {
  SetRandomState({.seed = model.seed});
  Tape tape;
  Tensors watched;
  for (size_t i = 0; i < model.tensors.size(); ++i) {
    if (i == 0 || Random(model.seed).Split("watch").Below(i, 5) > 0)
      watched.push_back(model.tensors[i] = tape.Watch(model.tensors[i]));
  }
  Tensors results = Recur(model, options, true);
  const Gradients gradients = tape.Backward(Loss(results, model.seed));
  for (const Tensor& tensor : watched) results.push_back(gradients[tensor]);
  return results;
}

TEST(MatrixCells, AgreeOnBothExecutors) {
  int replayed = 0;
  for (uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const DType dtype = seed % 4 == 0 ? DType::kFloat32 : DType::kFloat64;
    // Some sequences are longer than a window of the replay.
    const LoD lod = RandomLoD(1, Random(seed).Below(0, 5), seed % 8 == 1 ? 70 : 4, seed);
    const Model model(lod, seed, dtype, seed % 5 > 0);
    const bool reverse = seed % 3 == 0;
    ExpectNear(Train(model, {.reverse = reverse}),
               Train(model, {.reverse = reverse, .executor = Executor::kStepwise}),
               dtype == DType::kFloat32 ? 2e-3 : 1e-8);
    const auto cell = [&](Step& step) {
      RandomMatrixCell(model, step, step.Input(model.tensors[0]), true);
    };
    replayed += Explain(lod, cell).Text().find("replayed") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(replayed, 200);
}

TEST(MatrixCells, HaveTheGradientsOfFiniteDifferences) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Model model(LoD::FromLengths({{3, 0, 2}}), seed, DType::kFloat64, seed % 3 > 0);
    const Tensors start = model.tensors;
    // Along one random direction for each tensor, since the tensors are large.
    const auto loss = [&](const Tensors& steps) {
      for (size_t i = 0; i < start.size(); ++i)
        model.tensors[i] = start[i] + steps[i] * RandomTensor(start[i].shape(), i, DType::kFloat64);
      return Loss(Recur(model, {}), seed);
    };
    Tensors steps;
    for (size_t i = 0; i < start.size(); ++i) steps.push_back(Tensor::Zeros({}, DType::kFloat64));
    const GradientCheck check = CheckGradient(loss, steps, {.step = 1e-7, .tolerance = 1e-4});
    EXPECT_TRUE(check) << seed << ": " << check.message;
  }
}

TEST(MatrixCells, RecomputeToTheSameValuesAndGradients) {
  for (uint64_t seed = 0; seed < 3 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Model model(RandomLoD(1, 280, 16, seed), seed, DType::kFloat64, seed == 1);
    ExpectNear(Train(model, {.recompute = true}), Train(model, {}), 1e-8);
  }
}

TEST(MatrixCells, GiveTheSameBitsOnAnyThreadCount) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    const Model model(RandomLoD(1, 11, 40, seed), seed, DType::kFloat32, true);
    EXPECT_TRUE(testing::SameBitsOnAnyThreadCount([&] { return Train(model, {}); })) << seed;
  }
}

TEST(MatrixCells, GiveASequenceTheSameBitsAloneInABatchAndInAStreamThatNeverAllocates) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Model model(LoD::FromLengths({{2, 5, 7, 0, 6}}), seed, DType::kFloat32, seed % 4 > 0);
    Model alone = model;
    for (int i = Model::kX; i <= Model::kStatic; ++i)
      alone.tensors[i] = internal::SliceItems(model.tensors[i], 1, 2);
    const Tensors together = Recur(model, {});
    const Tensors single = Recur(alone, {});
    for (size_t i = 0; i < single.size(); ++i)
      EXPECT_TRUE(SameBits(single[i], internal::SliceItems(together[i], 1, 2)));

    const Tensor& x = alone.tensors[Model::kX];
    Stream stream({x.dim(1)}, [&](Step& step, const Tensor& frame) {
      RandomMatrixCell(alone, step, frame, false);
    });
    std::vector<float> streamed;
    streamed.reserve(single[0].size());
    EXPECT_FALSE(testing::Allocates([&] {
      for (int64_t t = 0; t < x.dim(0); ++t) {
        stream.Push(x.data<float>().subspan(t * x.dim(1), x.dim(1)));
        for (const float value : stream.output<float>()) streamed.push_back(value);
      }
    }));
    EXPECT_TRUE(SameBits(Tensor::From<float>(streamed, single[0].shape()), single[0]));
  }
}

}  // namespace
}  // namespace lode
