// ONNX export, read back by the importer. onnx_runtime.sh checks the same files in ONNX Runtime.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/examples/shell.h"
#include "tests/rnn/random_models.h"
#include "tests/serve/exports.h"
#include "tests/serve/onnx_graphs.h"

namespace lode::testing {
namespace {

onnx::ModelProto Exported(const Function& function, const SaveOnnxOptions& options = {}) {
  const absl::Status status = SaveOnnx(function, TempPath("model.onnx"), options);
  internal::Require(status.ok(), "Exported", status.message());
  return ModelIn(TempPath("model.onnx"));
}

std::vector<std::string> OperatorsIn(const onnx::GraphProto& graph) {
  std::vector<std::string> operators;
  for (const onnx::NodeProto& node : graph.node()) operators.push_back(node.op_type());
  return operators;
}

void ExpectSameValues(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    // A row for the one sequence is a tensor [1, ...] in ONNX, and so has a further axis on import.
    const bool nested = actual[i].rank() > expected[i].rank();
    const Tensor own = (nested ? Squeeze(actual[i].WithLoD({}), 0) : actual[i]).WithLoD({});
    const auto without_nan = [](const Tensor& x) {
      return Where(Equal(x, x), x, 12345).WithLoD({});
    };
    EXPECT_TRUE(Near(without_nan(own), without_nan(expected[i]), 1e-4)) << "result " << i;
  }
}

TEST(OnnxExport, ModelsKeepTheirValuesAtAnyLength) {
  std::vector<Export> exports = ModelExports(12);
  std::ranges::move(EdgeExports(), std::back_inserter(exports));
  for (const auto& [name, function, trials] : exports) {
    SCOPED_TRACE(name);
    const onnx::ModelProto model = Exported(function);
    for (const std::vector<Tensor>& inputs : trials)
      EXPECT_NO_THROW(ExpectSameValues(CallOnce(model, inputs), function.Call(inputs)))
          << inputs[0].dim(0);
  }
}

TEST(OnnxExport, ModelsComeBackAsFunctionsOfWholeSequences) {
  // One reads a whole sequence in its step, and the other has pairs that are not attention.
  const std::set<std::string> refused = {"decoder", "parser"};
  for (const auto& [name, function, trials] : ModelExports(12)) {
    SCOPED_TRACE(name);
    const onnx::ModelProto model = Exported(function);
    const absl::StatusOr<Function> again =
        ParseOnnx(model.SerializeAsString(), OptionsForExport(model, function));
    EXPECT_NE(again.ok(), refused.contains(name)) << again.status();
    for (size_t i = 3; again.ok() && i < trials.size(); ++i)
      EXPECT_NO_THROW(ExpectSameValues(again->Call(trials[i]), function.Call(trials[i])));
  }
}

TEST(OnnxExport, EachOpPassesTheFullCheckOrIsRefusedByName) {
  int written = 0;
  for (const Export& own : OpExports()) {
    SCOPED_TRACE(own.name);
    const absl::Status status = SaveOnnx(own.function, TempPath("op.onnx"));
    written += status.ok() ? 1 : 0;
    if (status.ok()) continue;
    EXPECT_REFUSED(status, "cannot be written as ONNX");
  }
  EXPECT_GE(written, 160);
}

TEST(OnnxExport, LayersAreOnnxsOwnAndOtherCellsAreHoisted) {
  const Parameters p;
  const Lstm lstm(p / "lstm", kWidth, 4, {.bidirectional = true});
  const Gru gru(p / "gru", kWidth, kWidth);
  const RnnCell cell(p / "cell", kWidth, 3);
  const Linear mix(p / "mix", 3 + 2, 2);
  const Linear out(p / "out", 2, 5);
  const auto model = [&](const Tensor& x) {
    const Tensor y = gru(lstm(x).output).output;
    const Tensor z = DynamicRnn(x.lod(), [&](Step& step) {
                       const StepMemory h = step.Memory(3);
                       const Tensor next = cell(Sin(step.Input(y)), h.previous());
                       h.Update(next);
                       step.Output(2 * next);
                     }).outputs[0];
    return DynamicRnn(x.lod(),
                      [&](Step& step) {
                        const StepMemory h = step.Memory(2);
                        h.Update(Cos(mix(Concat({step.Input(z), h.previous()}))));
                        step.Output(out(h.previous()));
                      })
        .outputs[0];
  };
  const Tensor x = Frames({5}, 1);
  const Function function = Compile(p, model, x);
  const onnx::ModelProto written = Exported(function);
  const Function again = Imported(written, {.time = {{"input0", 0}}});
  EXPECT_TRUE(Near(again(x), function(x)));
  EXPECT_TRUE(SameBits(again.parameters().Get("gru.weight_hh_l0"), p.Get("gru.weight_hh_l0")));
  for (const onnx::ModelProto& own : {written, Exported(again)}) {
    const std::vector<std::string> operators = OperatorsIn(own.graph());
    for (const auto& [name, count] :
         {std::pair("LSTM", 2), {"GRU", 1}, {"RNN", 1}, {"Scan", 1}, {"Loop", 0}})
      EXPECT_EQ(std::ranges::count(operators, name), count) << name;
  }
  const auto scan = std::ranges::find(written.graph().node(), "Scan", &onnx::NodeProto::op_type);
  EXPECT_EQ(std::ranges::count(OperatorsIn(scan->attribute(0).g()), "MatMul"), 1);
}

TEST(OnnxExport, StreamsGiveAStreamsRowsAndComeBack) {
  int count = 0;
  for (const auto& [name, function, trials] : StreamExports(50, 30)) {
    SCOPED_TRACE(name);
    const onnx::ModelProto model = Exported(function, {.stream = true});
    OnnxOptions options = OptionsForExport(model, function);
    const std::vector<Tensor>& inputs = trials.back();
    const absl::StatusOr<Function> again = ParseOnnx(model.SerializeAsString(), options);
    EXPECT_TRUE(again.ok()) << again.status();
    if (again.ok()) ExpectSameValues(again->Call(inputs), StreamedRows(function, inputs));
    ++count;
  }
  EXPECT_GE(count, 20);
}

TEST(OnnxExport, AStreamThatKeepsItsPaceComesBackAsAGraphOfOneFrame) {
  const Parameters p;
  const Convolution conv(p / "conv", kWidth, kWidth, 3,
                         {.causal = true, .dilation = 2, .stride = 2});
  const Lstm lstm(p / "lstm", kWidth, kWidth);
  const Parameter start = p.Add("start", {1, kWidth}, init::Normal());
  const TransformerEncoderLayer attend(p / "attend", kWidth, 2,
                                       {.feedforward = 4, .causal = true, .window = 3});
  const Tensor x = Frames({24}, 1);
  const auto strided = [&](const Tensor& rows) { return lstm(conv(rows)).output; };
  const auto counting = [&](const Tensor& rows) {
    return attend(
        MaxPool1d(lstm(rows, {{start}, {start}}).output, 2, {.causal = true, .stride = 1}));
  };
  for (const Function& function : {Compile(p, strided, x), Compile(p, counting, x)}) {
    const onnx::ModelProto model = Exported(function, {.stream = true});
    OnnxOptions options = OptionsForExport(model, function);
    options.time.clear();
    options.shapes["input0"] = {4, kWidth};
    const Tensor blocks =
        Imported(model, options)(AsOneSequence(Reshape(x.WithLoD({}), {-1, 4, kWidth})));
    EXPECT_TRUE(Near(Reshape(blocks.WithLoD({}), {-1, kWidth}), function(x).WithLoD({})));
  }
}

TEST(OnnxExport, NoiseIsOnnxsOwnInAStepToo) {
  const Tensor x = AsOneSequence(Tensor::Zeros({2000, 2}));
  const auto noisy = [](const Tensor& rows) {
    const auto function = [&](Step& step) { step.Output(RandomUniform(step.Input(rows))); };
    return std::vector{RandomNormal(rows), DynamicRnn(rows.lod(), function).outputs[0]};
  };
  const std::vector<Tensor> draws = CallOnce(Exported(Compile(Parameters(), noisy, x)), {x});
  EXPECT_TRUE(Holds(Variance(draws[0]), {1}, 0.05));
  EXPECT_TRUE(Holds(Variance(draws[1]), {1.0 / 12}, 0.01));
}

TEST(OnnxExport, RefusalsNameTheCauseAndWriteNothing) {
  const auto save = [](const auto& model, const Tensor& example, bool stream = false) {
    return SaveOnnx(Compile(Parameters(), model, example), TempPath("refused.onnx"), {stream});
  };
  const Tensor x = AsOneSequence(Tensor::Zeros({3, 4}));
  EXPECT_REFUSED(save([](const Tensor& a) { return CtcGreedyDecode(a); }, x), "CtcGreedyDecode");
  EXPECT_REFUSED(save([](const Tensor& a) { return Concat({a, a}, 0); }, x), "Concat", "axis 0");
  EXPECT_REFUSED(save(Tanh, Ragged<float>(std::vector<std::vector<std::vector<float>>>{{{1}}})),
                 "input 0", "nested");
  const auto two = [](const Tensor& a) { return std::vector{a, Ragged<float>({{1}, {2}})}; };
  EXPECT_REFUSED(save(two, x), "constant", "[[1, 1]]");
  const Convolution wide(Parameters({.dtype = DType::kFloat64}), 4, 2, 3);
  EXPECT_REFUSED(save(wide, Cast(x, DType::kFloat64)), "SequenceConv", "float64");
  EXPECT_REFUSED(save([](const Tensor& a) { return SequenceReverse(a); }, x, /*stream=*/true),
                 "SequenceReverse cannot stream");
  EXPECT_REFUSED(save([](const Tensor& a) { return SequenceTail(a, 2); }, x, /*stream=*/true),
                 "waits for the end");
  EXPECT_FALSE(std::filesystem::exists(TempPath("refused.onnx")));
}

}  // namespace
}  // namespace lode::testing
