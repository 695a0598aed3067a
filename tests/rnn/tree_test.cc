#include <numeric>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::Holds;
using testing::Near;
using testing::RandomTensor;

// Random trees whose nodes stand in random order.
Forest RandomForest(int64_t trees, int64_t most_nodes, uint64_t seed) {
  std::vector<std::vector<int64_t>> parents;
  for (int64_t tree = 0; tree < trees; ++tree) {
    const Random random = Random(seed).Split(tree);
    const std::vector<int64_t> order = random.Split(0).Permutation(random.Below(0, most_nodes + 1));
    std::vector<int64_t>& own = parents.emplace_back(order.size(), -1);
    for (int64_t i = 1; i < std::ssize(order); ++i) own[order[i]] = order[random.Below(i, i)];
  }
  return Forest(Ragged<int64_t>(parents));
}

TEST(Forest, RefusesWhatIsNoTree) {
  EXPECT_ERROR(Forest(Ragged<int64_t>({{-1}, {-1, 2, 1}})), "tree 1", "cycle", "node 1");
  EXPECT_ERROR(Forest(Ragged<int64_t>({{0}})), "tree 0", "cycle");
  EXPECT_ERROR(Forest(Ragged<int64_t>({{-1, 2}})), "node 1 of tree 0", "out of range");
  EXPECT_ERROR(Forest(Ragged<int64_t>({{-1, 0, -1}})), "two roots");
  EXPECT_ERROR(Forest(Tensor::From<int64_t>({-1})), "Forest", "0 LoD levels");
}

class Trees : public ::testing::TestWithParam<Executor> {
 protected:
  // The tensors are: a row for each node, a row for each tree, and two square weights.
  static std::vector<Tensor> Inputs(const Forest& forest, int64_t width, DType dtype) {
    return {RandomTensor({forest.lod().rows(), width}, 1, dtype).WithLoD(forest.lod()),
            RandomTensor({forest.roots().size(), width}, 2, dtype),
            RandomTensor({width, width}, 3, dtype) * 0.3,
            RandomTensor({width, width}, 4, dtype) * 0.3};
  }
  // Reads the children in both ways. With `fused` it leaves the ragged way out.
  RnnResult Model(const Forest& forest, const std::vector<Tensor>& t, bool fused) const {
    return TreeRnn(forest,
                   [&](Step& step) {
                     const StepMemory h = step.Memory(t[0].dim(1));
                     Tensor sum = step.Input(t[0]) + step.Static(t[1]) + MatMul(h.child(1), t[2]) +
                                  h.child(0);
                     if (!fused)
                       sum = sum + SequencePool(Sigmoid(MatMul(h.children(), t[3])), Pool::kSum);
                     h.Update(Tanh(sum));
                     step.Output(sum);
                   },
                   {GetParam()});
  }
};

INSTANTIATE_TEST_SUITE_P(Both, Trees, ::testing::Values(Executor::kPlanned, Executor::kStepwise));

TEST_P(Trees, MatchRecursionAndHaveTrueGradients) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Forest forest = RandomForest(static_cast<int64_t>(seed % 4), 8, seed);
    const std::vector<Tensor> t = Inputs(forest, 2, DType::kFloat64);
    const bool fused = seed % 3 == 0;
    const RnnResult result = Model(forest, t, fused);
    const auto row = [](const Tensor& x, int64_t r) { return Slice(x, r, r + 1, 0); };
    const std::function<Tensor(int64_t, int64_t)> visit = [&](int64_t tree, int64_t node) {
      Tensor sum = row(t[0], node) + row(t[1], tree);
      for (int64_t child = 0, seen = 0; child < t[0].dim(0); ++child) {
        if (forest.parents()[child] != node) continue;
        const Tensor h = visit(tree, child);
        if (seen < 2) sum = sum + (seen++ == 0 ? h : MatMul(h, t[2]));
        if (!fused) sum = sum + Sigmoid(MatMul(h, t[3]));
      }
      EXPECT_TRUE(Near(row(result.outputs[0], node), sum, 1e-12));
      return Tanh(sum);
    };
    for (int64_t tree = 0; tree < t[1].dim(0); ++tree) {
      const int64_t root = forest.roots()[tree];
      EXPECT_TRUE(Near(row(result.finals[0], tree),
                       root < 0 ? row(t[1], tree) * 0 : visit(tree, root), 1e-12));
    }
    const GradientCheck check = CheckGradient(
        [&](const std::vector<Tensor>& in) {
          const RnnResult run = Model(forest, in, fused);
          return Concat({run.outputs[0].WithLoD({}), run.finals[0]}, 0);
        },
        t);
    EXPECT_TRUE(check) << check.message;
  }
}

TEST_P(Trees, GiveTheSameBitsOnAnyThreadCount) {
  const Forest forest = RandomForest(70, 30, 1);
  for (const bool fused : {false, true}) {
    EXPECT_TRUE(testing::SameBitsOnAnyThreadCount([&] {
      Tape tape;
      std::vector<Tensor> t = Inputs(forest, 64, DType::kFloat32);
      for (Tensor& tensor : t) tensor = tape.Watch(tensor);
      const Tensor output = Model(forest, t, fused).outputs[0];
      const Gradients gradients = tape.Backward(Sum(output * output));
      return std::vector<Tensor>{output, gradients[t[0]], gradients[t[1]], gradients[t[2]],
                                 gradients[t[3]]};
    }));
  }
}

TEST_P(Trees, LeavesMayHaveAFunctionAndInputsOfTheirOwn) {
  const Forest forest(Ragged<int64_t>({{-1, 0, 0, 2, 2}, {}, {-1}}));
  const auto difference = [&](const std::vector<Tensor>& t) {
    const auto node = [](Step& step, const StepMemory& h, const Tensor& value) {
      h.Update(value), step.Output(value);
    };
    return TreeRnn(
               forest, [&](Step& step) { node(step, step.Memory(1), step.Input(t[0])); },
               [&](Step& step) {
                 const StepMemory h = step.Memory(1, DType::kFloat64);
                 node(step, h, h.child(0) - h.child(1));
               },
               {GetParam()})
        .outputs[0];
  };
  const Tensor leaves = Tensor::From<double>({10, 4, 1, 7}, {4, 1}).WithLoD(forest.leaf_lod());
  EXPECT_TRUE(Holds(forest.leaves(), {1, 3, 4, 5}));
  EXPECT_TRUE(Holds(difference({leaves}), {7, 10, 3, 4, 1, 7}));
  EXPECT_TRUE(CheckGradient(difference, {leaves}));

  const auto of_width = [](int64_t width) -> StepFunction {
    return [width](Step& step) {
      const StepMemory h = step.Memory(width);
      h.Update(h.child(0));
    };
  };
  EXPECT_ERROR(TreeRnn(forest, of_width(2), of_width(3)), "TreeRnn", "[nodes, 2]", "[nodes, 3]");
  EXPECT_ERROR(TreeRnn(forest, [](Step& step) { step.Memory(1).previous(); }), "children()");
}

TEST_P(Trees, MayBeAHundredThousandDeep) {
  std::vector<int64_t> parents(100'000);
  std::iota(parents.begin(), parents.end(), -1);
  const Forest forest(Ragged<int64_t>({parents}));
  Tape tape;
  const Tensor x = tape.Watch(Tensor::Full({parents.size(), 1}, 1).WithLoD(forest.lod()));
  const Tensor depth = TreeRnn(forest,
                               [&](Step& step) {
                                 const StepMemory h = step.Memory(1);
                                 h.Update(h.child(0) + step.Input(x));
                               },
                               {GetParam()})
                           .finals[0];
  EXPECT_TRUE(Holds(depth, {100'000}, 0));
  EXPECT_TRUE(Holds(Sum(tape.Backward(Sum(depth))[x]), {100'000}, 0));
}

}  // namespace
}  // namespace lode
