// The command lode-model.
#include <gmock/gmock.h>

#include "tests/examples/shell.h"
#include "tests/serve/onnx_graphs.h"

namespace lode::testing {
namespace {

using ::testing::HasSubstr;

TEST(LodeModel, ImportsWithTheFlagsThatItShows) {
  const onnx::ModelProto model = ModelOf(R"(
      (float[batch, 2] x, int64 rate, float[batch, 2] h_in) => (float[batch, 2] y, float[batch, 2] h_out) {
        scale = Cast<to = 1>(rate)
        scaled = Mul(x, scale)
        h_out = Add(scaled, h_in)
        y = Mul(h_out, w)
      })",
                                         {{"w", Tensor::From<float>({1, -1})}});
  ASSERT_OK(WriteFile(TempPath("m.onnx"), model.SerializeAsString()));
  const std::string flags = "--shapes=x=1x2,h_in=1x2 --states=h_in=h_out --constants=rate=";
  const std::string shown = Output("serve/lode-model show $T/m.onnx");
  EXPECT_THAT(shown, HasSubstr("input x: float32 [batch, 2]"));
  EXPECT_THAT(shown, HasSubstr(flags + "?"));

  const std::string command = "serve/lode-model import $T/m.onnx $T/m ";
  Output(command + flags + "10");
  EXPECT_THAT(Output("serve/lode-model show $T/m"), HasSubstr("output 0 \"y\": float32 [*, 1, 2]"));
  const Tensor x = AsOneSequence(Tensor::From<float>({1, 2, 3, 4}, {2, 1, 2}));
  EXPECT_TRUE(Holds(LoadFunction(TempPath("m")).value()(x), {10, -20, 40, -60}));

  EXPECT_TRUE(Fails(command, {"axis 0 of \"x\" open"}));
  EXPECT_TRUE(Fails(command + flags + "1.5", {"whole numbers"}));
  EXPECT_TRUE(Fails(command + "--shapes=x=1,2", {"--shapes", "INPUT=1x576"}));
  EXPECT_TRUE(Fails(command + "--shapes x=1x2", {"--shapes=VALUE"}));
  EXPECT_TRUE(Fails(command + "--state=h_in=h_out", {"--state", "no such flag"}));
  EXPECT_TRUE(Fails(command + "--states=h=h_out", {"no input \"h\"", "\"h_in\""}));

  Output("serve/lode-model onnx $T/m $T/step.onnx --stream");
  EXPECT_THAT(Output("serve/lode-model show $T/step.onnx"),
              HasSubstr("--time=x=0 --states=memory.0=next_memory.0"));
}

TEST(LodeModel, ShowsRunsAndExports) {
  const Parameters p;
  const Gru gru(p / "gru", 3, 2);
  const Tensor x = AsOneSequence(RandomTensor({5, 3}, 1));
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
  EXPECT_TRUE(Near(CallOnce(ModelIn(TempPath("m.onnx")), {x})[1], gru(x).final));

  EXPECT_TRUE(Fails("serve/lode-model run $T/m $T/y.npy $T/z.npy", {"[*, 3]", "[5, 2]"}));
  EXPECT_TRUE(Fails("serve/lode-model run $T/m $T/x.npy", {"1 inputs and 2 outputs"}));
  EXPECT_TRUE(Fails("serve/lode-model show $T/x.npy", {"x.npy"}));
  EXPECT_EQ(Process("serve/lode-model explain $T/m").Wait().code, 2);
}

TEST(LodeModel, QuantizesAModelWhichThenRunsAndExports) {
  const Parameters p;
  const TransformerEncoderLayer layer(p, 128, 4, {.feedforward = 256});
  const Tensor x = AsOneSequence(RandomTensor({5, 128}, 1));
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
  EXPECT_TRUE(Near(CallOnce(ModelIn(TempPath("q.onnx")), {x})[0], layer(x).WithLoD({}), 1e-4));
}

}  // namespace
}  // namespace lode::testing
