#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::Holds;
using testing::Near;
using testing::RandomLoD;
using testing::RandomTensor;
using testing::SameBits;

template <class Layer>
struct Tagger {
  Tagger(const Parameters& p, int64_t words, int64_t width, int64_t hidden,
         const RecurrentOptions& options)
      : embed(p / "embed", words, width),
        layer(p / "layer", width, hidden, options),
        out(p / "out", 2 * hidden, 2) {}
  Embedding embed;
  Layer layer;
  Linear out;
};

template <class Layer>
void ExpectPyTorchsResults(const std::string& name, RecurrentOptions options) {
  const absl::StatusOr<TensorMap> file = LoadTensors("tests/nn/testdata/recurrent.safetensors");
  ASSERT_TRUE(file.ok()) << file.status();
  const auto saved = [&](const std::string& key) { return file->at(name + "." + key); };
  options.layers = 2;
  options.bidirectional = true;
  for (const Executor executor : {Executor::kPlanned, Executor::kStepwise}) {
    options.executor = executor;
    const Parameters parameters;
    const Tagger<Layer> model(parameters, 7, 3, 5, options);
    ASSERT_TRUE(parameters.Load(*file, {.prefix = name + ".model."}).ok());

    Tape tape;
    const auto by_cell = [](const Tensor& stacked) {
      return Split(Reshape(stacked, {16, 5}), 4, 0);
    };
    const Tensor h = tape.Watch(saved("h"));
    const RecurrentState state = {by_cell(h),
                                  name == "lstm" ? by_cell(saved("c")) : std::vector<Tensor>()};
    const RecurrentResult result =
        model.layer(model.embed(saved("ids").WithLoD(LoD::FromLengths({{3, 6, 1, 5}}))), state);
    const Tensor scores = model.out(result.output);
    std::vector<Tensor> states = result.state.h;
    states.insert(states.end(), result.state.c.begin(), result.state.c.end());
    const Tensor last = Reshape(Concat(states, 0), {-1, 4, 5});
    EXPECT_TRUE(Near(scores.WithLoD({}), saved("scores")));
    EXPECT_TRUE(Near(last, saved("last")));
    EXPECT_TRUE(SameBits(result.final, Concat({states[2], states[3]})));

    const Gradients gradients = tape.Backward(Sum(scores * scores) + Sum(Tanh(last)));
    EXPECT_TRUE(Near(gradients[h], saved("grad.h")));
    for (const Parameter& parameter : parameters.All()) {
      EXPECT_TRUE(Near(gradients[parameter], saved("grad." + parameter.name())))
          << parameter.name();
    }
  }
}

TEST(PyTorch, Lstm) { ExpectPyTorchsResults<Lstm>("lstm", {}); }
TEST(PyTorch, Gru) { ExpectPyTorchsResults<Gru>("gru", {}); }
TEST(PyTorch, Rnn) {
  ExpectPyTorchsResults<Rnn>("rnn", {});
  ExpectPyTorchsResults<Rnn>("relu", {.bias = false, .nonlinearity = Nonlinearity::kRelu});
}

Tensor RandomIds(const LoD& lod, int64_t bound, uint64_t seed) {
  std::vector<int64_t> ids(lod.rows());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = Random(seed).Below(i, bound);
  return Tensor::From<int64_t>(ids).WithLoD(lod);
}

// At these sizes the products, the loops, the reductions and the optimiser all split.
std::vector<Tensor> TrainABit() {
  SetRandomState({.seed = 1});
  const Parameters parameters({.seed = 1});
  const Tagger<Lstm> model(parameters, 2000, 100, 72,
                           {.layers = 2, .bidirectional = true, .dropout = 0.2});
  Adam adam(parameters);
  for (uint64_t step = 0; step < 3; ++step) {
    const LoD lod = RandomLoD(1, 60, 40, step);
    Tape tape;
    const Tensor scores = model.out(model.layer(model.embed(RandomIds(lod, 2000, step))).output);
    Gradients gradients = tape.Backward(Mean(CrossEntropy(scores, RandomIds(lod, 2, step))));
    gradients.ClipNorm(1e-3);
    adam.Step(gradients);
  }
  const std::vector<Parameter> all = parameters.All();
  return {all.begin(), all.end()};
}

TEST(SameBits, TrainingOnAnyThreadCount) {
  EXPECT_TRUE(testing::SameBitsOnAnyThreadCount(TrainABit));
}

TEST(SameBits, ASequenceAloneAndInABatch) {
  const Parameters parameters;
  const Lstm lstm(parameters / "lstm", 130, 100, {.bidirectional = true});
  const Gru gru(parameters / "gru", 200, 33, {.bidirectional = true});
  for (const LoD& lod : {LoD::FromLengths({{6, 5, 3}}), RandomLoD(1, 50, 30, 1)}) {
    const Tensor x = RandomTensor({lod.rows(), 130}, 1).WithLoD(lod);
    const RecurrentResult together = gru(lstm(x).output);
    for (int64_t i = 0; i < lod.sequences(0); ++i) {
      const RecurrentResult alone = gru(lstm(internal::SliceItems(x, i, i + 1)).output);
      EXPECT_TRUE(SameBits(alone.output, internal::SliceItems(together.output, i, i + 1)));
      EXPECT_TRUE(SameBits(alone.final, internal::SliceItems(together.final, i, i + 1)));
    }
  }
}

TEST(Recurrent, TakesEmptyBatchesAndNestedInput) {
  const Parameters parameters;
  const Lstm lstm(parameters, 2, 3, {.layers = 2, .bidirectional = true, .dropout = 0.5});
  for (const LoD& lod : {LoD::FromLengths({{}, {}}), LoD::FromLengths({{0, 2}, {0, 0}}),
                         LoD::FromLengths({{1, 2}, {2, 0, 1}})}) {
    Tape tape;
    const RecurrentResult result = lstm(RandomTensor({lod.rows(), 2}, 1).WithLoD(lod));
    EXPECT_EQ(result.output.lod(), lod);
    EXPECT_EQ(result.final.lod(), lod.Outer(1));
    EXPECT_EQ(result.final.shape(), Shape(lod.sequences(1), 6));
    EXPECT_EQ(tape.Backward(Mean(result.output) + Mean(result.final)).Norm() > 0, lod.rows() > 0);
  }
}

TEST(Recurrent, NamesItsMistakes) {
  const Gru gru(Parameters(), 2, 3, {.bidirectional = true});
  const Tensor x = Tensor::Zeros({1, 2}).WithLoD(LoD::FromLengths({{1}}));
  EXPECT_ERROR(gru(x.WithLoD({})), "Gru", "no LoD");
  EXPECT_ERROR(gru(Concat({x, x})), "Gru", "2 inputs", "[1, 4]");
  EXPECT_ERROR(gru(x, {{Tensor::Zeros({1, 3})}}), "Gru", "1 tensors");
  EXPECT_ERROR(DynamicRnn(x.lod(), [&](Step& step) { gru(step, step.Input(x)); }), "bidirectional");
}

// A user's cells, in each form that `Recurrent` takes.
struct OwnGru : GruCell {
  using GruCell::GruCell;
};

struct OwnLstm : LstmCell {
  using LstmCell::LstmCell;
};

// Linear attention, whose memories are its output, a matrix and a running sum.
struct MatrixCell {
  MatrixCell(const Parameters& p, int64_t inputs, int64_t hidden)
      : project(p, inputs, 2 + hidden), hidden(hidden) {}
  std::vector<Shape> other_memories() const { return {{2, hidden}, Shape{1}}; }
  std::vector<Tensor> operator()(const Tensor& x, const std::vector<Tensor>& memories) const {
    const std::vector<Tensor> part = Split(project(x), {2, hidden});
    const Tensor matrix = memories[1] + Einsum("bk,bv->bkv", part[0], part[1] + memories[0]);
    const Tensor count = memories[2] + 1;
    return {Tanh(Einsum("bk,bkv->bv", part[0], matrix) / count), matrix, count};
  }
  Linear project;
  int64_t hidden;
};

TEST(PyTorch, CellsOfOnesOwn) {
  ExpectPyTorchsResults<Recurrent<OwnGru>>("gru", {});
  ExpectPyTorchsResults<Recurrent<OwnLstm>>("lstm", {});
}

TEST(Recurrent, StacksACellWithAnyMemories) {
  const Parameters p({.dtype = DType::kFloat64});
  const Recurrent<MatrixCell> both(p, 3, 4, {.layers = 2, .bidirectional = true});
  const Tensor x = RandomTensor({7, 3}, 1, DType::kFloat64).WithLoD(LoD::FromLengths({{2, 0, 5}}));
  const RecurrentResult result = both(x);
  ASSERT_EQ(result.state.h.size(), 4);
  ASSERT_EQ(result.state.c.size(), 8);
  EXPECT_EQ(result.state.c[6].shape(), Shape(3, 2, 4));
  EXPECT_TRUE(Holds(result.state.c[7], {2, 0, 5}));

  // The same by hand. A parameter's first value follows from its name.
  const Parameters again({.dtype = DType::kFloat64});
  const auto by_hand = [&](const char* scope, const Tensor& input, bool reverse) {
    const MatrixCell cell(again / scope, input.dim(1), 4);
    const auto function = [&](Step& step) {
      const std::vector<StepMemory> m = {step.Memory(4), step.Memory({2, 4}), step.Memory(1)};
      const auto next =
          cell(step.Input(input), {m[0].previous(), m[1].previous(), m[2].previous()});
      for (int i = 0; i < 3; ++i) m[i].Update(next[i]);
      step.Output(next[0]);
    };
    return DynamicRnn(input.lod(), function, {.reverse = reverse}).outputs[0];
  };
  const Tensor y = Concat({by_hand("l0", x, false), by_hand("l0_reverse", x, true)});
  EXPECT_TRUE(Near(result.output, Concat({by_hand("l1", y, false), by_hand("l1_reverse", y, true)}),
                   1e-12));
}

TEST(Recurrent, CarriesTheStateOfACellWithAnyMemories) {
  const Recurrent<MatrixCell> layer(Parameters(), 3, 4, {.layers = 2});
  const Tensor x = RandomTensor({6, 3}, 1);
  const auto sequence = [](const Tensor& rows) {
    return rows.WithLoD(LoD::FromLengths({{rows.dim(0)}}));
  };
  const Tensor rest = sequence(Slice(x, 2, 6, 0));
  const Tensor expected = sequence(Slice(layer(sequence(x)).output.WithLoD({}), 2, 6, 0));
  const RecurrentState state = layer(sequence(Slice(x, 0, 2, 0))).state;
  EXPECT_TRUE(Near(layer(rest, state).output, expected));
  const auto function = [&](Step& step) { step.Output(layer(step, step.Input(rest), state)); };
  EXPECT_TRUE(Near(DynamicRnn(rest.lod(), function).outputs[0], expected));
  EXPECT_ERROR(layer(rest, {.c = state.h}), "Recurrent", "2 in c", "2 and 4");
}

TEST(Embedding, KeepsItsPaddingRowAtZero) {
  const Parameters parameters;
  const Embedding embed(parameters, 4, 2, {.padding_index = 1});
  AdamW adam(parameters, {.learning_rate = 0.1, .dense_updates = true});
  const Tensor before = embed.weight();
  Tape tape;
  adam.Step(tape.Backward(Sum(embed(Tensor::From<int64_t>({1, 1, 3})))));
  EXPECT_TRUE(Holds(Slice(embed.weight(), 1, 2, 0), {0, 0}, 0));
  EXPECT_FALSE(Near(embed.weight(), before));
}

}  // namespace
}  // namespace lode
