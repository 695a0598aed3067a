// ONNX export and lode-model. onnx_runtime.sh checks the same exports in ONNX Runtime.
#include "lode/serve/onnx.h"

#include <gmock/gmock.h>
#include <onnx/shape_inference/implementation.h>

#include <filesystem>

#include "tests/examples/shell.h"
#include "tests/serve/exports.h"
#include "tests/serve/onnx_interpreter.h"

namespace lode::testing {
namespace {

using ::testing::HasSubstr;

// The file's graph, once ONNX has found that all its types and shapes agree.
onnx::GraphProto ReadGraph(const std::string& path) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(Bytes(path)));
  EXPECT_NO_THROW(onnx::shape_inference::InferShapes(
      model, onnx::OpSchemaRegistry::Instance(),
      onnx::ShapeInferenceOptions{/*check_type=*/true, /*strict=*/1}));
  return model.graph();
}

Tensor Sequence(const Tensor& x) { return x.WithLoD(LoD::FromLengths({{x.dim(0)}})); }

TEST(Onnx, ModelsKeepTheirValuesAtAnyLength) {
  for (const auto& [name, function, trials] : ModelExports(12)) {
    SCOPED_TRACE(name);
    ASSERT_OK(SaveOnnx(function, TempPath("model.onnx")));
    const onnx::GraphProto graph = ReadGraph(TempPath("model.onnx"));
    for (const std::vector<Tensor>& inputs : trials) {
      const std::vector<Tensor> expected = function.Call(inputs);
      const std::vector<Tensor> actual = Interpret(graph, inputs);
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < actual.size(); ++i)
        EXPECT_TRUE(Near(actual[i], expected[i].WithLoD({})));
    }
  }
}

TEST(Onnx, EachOpIsWellTypedOrRefused) {
  int written = 0;
  for (const Export& own : OpExports()) {
    SCOPED_TRACE(own.name);
    const absl::Status status = SaveOnnx(own.function, TempPath("op.onnx"));
    if (!status.ok()) {
      EXPECT_REFUSED(status, "cannot be written as ONNX");
      continue;
    }
    ReadGraph(TempPath("op.onnx"));
    ++written;
  }
  EXPECT_GE(written, 160);
}

TEST(Onnx, NoiseIsOnnxsOwnInAStepToo) {
  const Tensor x = Sequence(Tensor::Zeros({2000, 2}));
  const auto noisy = [](const Tensor& rows) {
    const auto function = [&](Step& step) { step.Output(RandomUniform(step.Input(rows))); };
    return std::vector{RandomNormal(rows), DynamicRnn(rows.lod(), function).outputs[0]};
  };
  ASSERT_OK(SaveOnnx(Compile(Parameters(), noisy, x), TempPath("noise.onnx")));
  const std::vector<Tensor> draws = Interpret(ReadGraph(TempPath("noise.onnx")), {x});
  EXPECT_TRUE(Holds(Variance(draws[0]), {1}, 0.05));
  EXPECT_TRUE(Holds(Variance(draws[1]), {1.0 / 12}, 0.01));
}

TEST(Onnx, RefusalsNameTheCauseAndWriteNothing) {
  const auto save = [](const auto& model, const Tensor& example) {
    return SaveOnnx(Compile(Parameters(), model, example), TempPath("refused.onnx"));
  };
  const Tensor x = Sequence(Tensor::Zeros({3, 4}));
  EXPECT_REFUSED(save([](const Tensor& a) { return CtcGreedyDecode(a); }, x), "CtcGreedyDecode");
  EXPECT_REFUSED(save([](const Tensor& a) { return Concat({a, a}, 0); }, x), "Concat", "axis 0");
  EXPECT_REFUSED(save(Tanh, Ragged<float>(std::vector<std::vector<std::vector<float>>>{{{1}}})),
                 "input 0", "nested");
  const auto two = [](const Tensor& a) { return std::vector{a, Ragged<float>({{1}, {2}})}; };
  EXPECT_REFUSED(save(two, x), "constant", "[[1, 1]]");
  EXPECT_FALSE(std::filesystem::exists(TempPath("refused.onnx")));
}

TEST(LodeModel, ShowsRunsAndExports) {
  const Parameters p;
  const Gru gru(p / "gru", 3, 2);
  const Tensor x = Sequence(RandomTensor({5, 3}, 1));
  const auto both = [&](const Tensor& a) { return std::vector{gru(a).output, gru(a).final}; };
  ASSERT_OK(Compile(p, both, x).Save(TempPath("m"), {{"by", "a test"}}));
  const std::string shown = Output("serve/lode-model show $T/m");
  for (const char* part :
       {"input 0: float32 [*, 3], 1 LoD level", "output 1: float32 [*, 2], no LoD", "weights: 42",
        "by: a test", "gru.weight_hh_l0", "DynamicRnn"}) {
    EXPECT_THAT(shown, HasSubstr(part));
  }

  ASSERT_OK(SaveNpy(TempPath("x.npy"), Cast(x, DType::kFloat64)));
  Output("serve/lode-model run $T/m $T/x.npy $T/y.npy");
  EXPECT_TRUE(SameBits(LoadNpy(TempPath("y.npy")).value(), gru(x).output));
  Output("serve/lode-model run $T/m $T/x.npy $T/y.npy $T/z.npy");
  EXPECT_TRUE(SameBits(LoadNpy(TempPath("z.npy")).value(), gru(x).final));

  Output("serve/lode-model onnx $T/m $T/m.onnx");
  EXPECT_TRUE(Near(Interpret(ReadGraph(TempPath("m.onnx")), {x})[1], gru(x).final));

  EXPECT_TRUE(Fails("serve/lode-model run $T/m $T/y.npy $T/z.npy", {"[*, 3]", "[5, 2]"}));
  EXPECT_TRUE(Fails("serve/lode-model run $T/m $T/x.npy", {"1 inputs and 2 outputs"}));
  EXPECT_TRUE(Fails("serve/lode-model show $T/x.npy", {"x.npy"}));
  EXPECT_EQ(Process("serve/lode-model explain $T/m").Wait().code, 2);
}

TEST(LodeModel, QuantizesAModelWhichThenRunsAndExports) {
  const Parameters p;
  const TransformerEncoderLayer layer(p, 128, 4, {.feedforward = 256});
  const Tensor x = Sequence(RandomTensor({5, 128}, 1));
  ASSERT_OK(Compile(p, layer, x).Save(TempPath("m"), {{"by", "a test"}}));
  Output("serve/lode-model quantize $T/m $T/q");
  EXPECT_LT(Bytes(TempPath("q")).size(), Bytes(TempPath("m")).size() * 0.28);
  const std::string shown = Output("serve/lode-model show $T/q");
  for (const char* part : {"precision: int8", "by: a test"}) EXPECT_THAT(shown, HasSubstr(part));

  ASSERT_OK(SaveNpy(TempPath("x.npy"), x));
  Output("serve/lode-model run $T/q $T/x.npy $T/y.npy; serve/lode-model quantize $T/q $T/again");
  EXPECT_EQ(Bytes(TempPath("again")), Bytes(TempPath("q")));
  p.SetPrecision(Precision::kInt8);
  EXPECT_TRUE(SameBits(LoadNpy(TempPath("y.npy")).value(), layer(x)));

  EXPECT_THAT(Output("serve/lode-model onnx $T/q $T/q.onnx 2>&1"), HasSubstr("in float32"));
  p.SetPrecision(Precision::kFloat32);
  ASSERT_OK(p.Load(TempPath("q")));
  EXPECT_TRUE(Near(Interpret(ReadGraph(TempPath("q.onnx")), {x})[0], layer(x).WithLoD({}), 1e-4));
}

}  // namespace
}  // namespace lode::testing
