// Every layer that is not in recurrent_test.cc, against its twin in PyTorch.
#include <cmath>

#include "absl/strings/str_join.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Layer = std::function<Tensor(const Tensor& x, const Tensor& memory)>;

template <class Inner>
Layer Alone(const Inner& layer) {
  return [layer](const Tensor& x, const Tensor& /*memory*/) { return layer(x); };
}

template <class Inner>
Layer OutputOf(const Inner& layer) {
  return [layer](const Tensor& x, const Tensor& /*memory*/) { return layer(x).output; };
}

// Each row is 3 cells.
Layer OnPicture(const Layer& layer) {
  return [layer](const Tensor& x, const Tensor& memory) {
    return layer(Reshape(x, {-1, 3, x.dim(1) / 3}), memory);
  };
}

// The twin, at width `w`, of a layer in make_layer_fixture.py.
Layer Make(const std::string& name, const Parameters& p, int64_t w) {
  if (name == "conv") return Alone(Convolution(p, w, w + 1, 3, {.dilation = 2}));
  if (name == "causal_conv") return Alone(Convolution(p, w, w, 4, {.causal = true, .bias = false}));
  if (name == "layer_norm") return Alone(LayerNormalization(p, w));
  if (name == "rms_norm") return Alone(RmsNormalization(p, w));
  if (name == "self") return Alone(MultiHeadAttention(p, w, 2));
  if (name == "encoder") return Alone(TransformerEncoderLayer(p, w, 2, {.feedforward = w + 3}));
  if (name == "decoder") {
    return Alone(TransformerEncoderLayer(
        p, w, 3, {.feedforward = w + 3, .activation = Gelu, .norm_first = true, .causal = true}));
  }
  if (name == "to_source") return TransformerDecoderLayer(p, w, 2, {.feedforward = w + 3});
  if (name == "other_to_source") {
    return TransformerDecoderLayer(
        p, w, 3, {.feedforward = w, .activation = Gelu, .norm_first = true, .causal = false});
  }
  if (name == "grouped_conv") return Alone(Convolution(p, w, 2 * w, 3, {.groups = w / 2}));
  if (name == "group_norm") return Alone(GroupNormalization(p, 2, w));
  if (name == "mamba") return OutputOf(Mamba(p, w));
  if (name == "other_mamba") return OutputOf(Mamba(p, w, {3, 2, 1, 2, false, true}));
  if (name == "delta") return OutputOf(GatedDeltaNet(p, w, w / 3, 3));
  if (name == "other_delta")
    return OutputOf(GatedDeltaNet(p, w, w / 3, 4, {3, 2 * w / 3, false, true, 3, true, 0.01}));
  if (name == "conv2d")
    return OnPicture(
        Alone(Convolution2d(p, w / 3, w, {3, 2}, {.stride = {1, 2}, .groups = 2, .padding = 1})));
  if (name == "transposed")
    return Alone(TransposedConvolution(p, w, 2 * w, 4, {.stride = 2, .groups = 2, .padding = 1}));
  if (name == "transposed2d") {
    return OnPicture(Alone(TransposedConvolution2d(
        p, w / 3, w, {2, 3}, {.stride = 2, .padding = {0, 1}, .output_padding = {0, 1}})));
  }
  if (name == "banded")
    return OnPicture(OutputOf(Lstm(p, w / 3, w, {.layers = 2, .bidirectional = true})));
  if (name == "within_rows") {
    return OnPicture(Alone([gru = Gru(p, w / 3, w, {.bidirectional = true})](const Tensor& x) {
      return WithinRows(x, [&](const Tensor& bands) { return gru(bands).output; });
    }));
  }
  const MultiHeadAttention cross(p, w, 3,
                                 {.bias = false, .key_width = w - 1, .value_width = w - 2});
  return [=](const Tensor& x, const Tensor& memory) {
    return cross(x, Slice(memory, 1, w), Slice(memory, 2, w));
  };
}

TensorMap Fixture() {
  TensorMap file = LoadTensors("tests/nn/testdata/layers.safetensors").value();
  EXPECT_EQ(file.metadata.size(), 21);
  return file;
}

TEST(Layers, LoadPyTorchsWeightsAndGiveItsOutputsAndGradients) {
  const TensorMap file = Fixture();
  const LoD lod = LoD::FromLengths({{3, 1, 5}});
  const LoD doubled = LoD::FromLengths({{6, 2, 10}});
  for (const auto& [name, order] : file.metadata) {
    SCOPED_TRACE(name);
    const Parameters parameters;
    const Layer layer = Make(name, parameters, 6);
    ASSERT_EQ(parameters.Load(file, {.prefix = name + ".state"}), absl::OkStatus());
    Tape tape({.training = false});
    const Tensor x = tape.Watch(file.at("x").WithLoD(lod));
    const Tensor y = layer(x, file.at("memory").WithLoD(LoD::FromLengths({{2, 4, 1}})));
    EXPECT_TRUE(
        Near(y, file.at(name + ".y").WithLoD(name.starts_with("transposed") ? doubled : lod)));
    const Gradients gradients = tape.Backward(y, file.at(name + ".seed"));
    EXPECT_TRUE(Near(gradients[x], file.at(name + ".grad.x").WithLoD(lod)));
    std::vector<std::string> names;
    for (const Parameter& parameter : parameters.All()) {
      names.push_back(parameter.name());
      EXPECT_TRUE(Near(gradients[parameter], file.at(name + ".grad." + names.back())))
          << names.back();
    }
    EXPECT_EQ(absl::StrJoin(names, " "), order);
  }
}

TEST(Layers, StartAsPyTorchsDo) {
  const TensorMap file = Fixture();
  for (const auto& [name, order] : file.metadata) {
    const Parameters parameters;
    Make(name, parameters, 192);
    const float* expected = file.at(name + ".start").data<float>().data();
    for (const Parameter& parameter : parameters.All()) {
      const Tensor deviations = parameter.value() - Mean(parameter);
      // Four standard errors of the difference between two samples.
      const double slack = 4 * expected[1] * std::sqrt(2.0 / deviations.size());
      EXPECT_NEAR(Mean(parameter).Item<float>(), expected[0], slack) << parameter.name();
      EXPECT_NEAR(Sqrt(Mean(deviations * deviations)).Item<float>(), expected[1], slack / 2)
          << name << ' ' << parameter.name();
      expected += 2;
    }
  }
}

TEST(Layers, RefuseSizesThatDoNotFit) {
  EXPECT_ERROR(MultiHeadAttention(Parameters(), 10, 3), "MultiHeadAttention", "3 heads", "10");
  EXPECT_ERROR(Convolution(Parameters(), 4, 4, 0), "Convolution", "positive");
  EXPECT_ERROR(Convolution(Parameters(), 4, 6, 3, {.groups = 4}), "Convolution", "6 outputs",
               "4 groups");
  EXPECT_ERROR(GroupNormalization(Parameters(), 4, 6), "GroupNormalization", "6 channels",
               "4 groups");
}

TEST(Layers, LeadFromAPaddedTensorToSequences) {
  const Tensor padded = Tensor::Zeros({2, 5, 8});
  const Tensor rows = Tensor::Zeros({10, 8});
  const Tensor source = rows.WithLoD(LoD::FromLengths({{5, 5}}));
  const TransformerDecoderLayer decoder(Parameters(), 8, 2, {.feedforward = 8});
  const std::vector<Layer> layers = {
      OutputOf(Lstm(Parameters(), 8, 4)),
      OutputOf(Mamba(Parameters(), 8)),
      Alone(Convolution(Parameters(), 8, 4, 3)),
      Alone(MultiHeadAttention(Parameters(), 8, 2)),
      Alone(TransformerEncoderLayer(Parameters(), 8, 2, {.feedforward = 8})),
      decoder,
      [&](const Tensor& x, const Tensor& other) { return decoder(other, x); },
      [](const Tensor& x, const Tensor& /*other*/) { return Attention(x, x, x, {.heads = 2}); },
      [](const Tensor& x, const Tensor& /*other*/) { return Rotary(x); }};
  for (const Layer& layer : layers) {
    for (const Tensor& x : {padded, rows}) EXPECT_ERROR(layer(x, source), "LoD", "SequenceUnpad");
  }
}

TEST(Convolution, TakesAStrideGroupsAndPadding) {
  const Parameters p;
  const Tensor x = RandomTensor({12, 4}, 1).WithLoD(LoD::FromLengths({{3, 1}, {7, 0, 1, 4}}));
  const Convolution down(p / "down", 4, 8, 5, {.stride = 2, .groups = 4, .padding = 1});
  EXPECT_EQ(down(x).lod(), LoD::FromLengths({{3, 1}, {3, 0, 0, 1}}));
  const Convolution past(p / "past", 4, 4, 3, {.causal = true, .stride = 2});
  EXPECT_EQ(past(x).lod(), LoD::FromLengths({{3, 1}, {4, 0, 1, 2}}));
}

TEST(Linear, StartsAsItIsTold) {
  const Linear linear(Parameters(), 2, 1,
                      {.weight_init = init::Constant(3), .bias_init = init::Constant(-1)});
  EXPECT_TRUE(Holds(linear(Tensor::Full({1, 2}, 1)), {5}));
  EXPECT_TRUE(SameBits(Linear(Parameters(), 2, 3, {.bias_init = init::Zeros()}).weight(),
                       Linear(Parameters(), 2, 3).weight()));
  EXPECT_ERROR(Linear(Parameters(), 2, 1, {.bias = false, .bias_init = init::Zeros()}), "Linear",
               "bias_init");
}

TEST(TransformerEncoderLayer, TrainsWithTheSameBitsOnAnyThreadCount) {
  const Parameters parameters;
  const TransformerEncoderLayer layer(parameters, 32, 4, {.feedforward = 64});
  const LoD lod = RandomLoD(1, 60, 90, 1);
  const Tensor x = RandomTensor({lod.rows(), 32}, 2).WithLoD(lod);
  const Tensor served = layer(x);
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
    SetRandomState({.seed = 5});
    Tape tape;
    std::vector<Tensor> results = {layer(x)};
    EXPECT_FALSE(SameBits(results[0], served));
    const Gradients gradients = tape.Backward(results[0], x);
    for (const Parameter& parameter : parameters.All()) results.push_back(gradients[parameter]);
    return results;
  }));
}

TEST(TransformerEncoderLayer, SeesOnlyItsWindow) {
  const Parameters p;
  const TransformerEncoderLayer layer(
      p, 8, 4, {.feedforward = 8, .causal = true, .window = 3, .kv_heads = 2});
  const Tensor x = RandomTensor({40, 8}, 1);
  const auto last_of = [&](int64_t rows) {
    const Tensor y = layer(Slice(x, 40 - rows, 40, 0).WithLoD(LoD::FromLengths({{rows}})));
    return SequencePool(y, Pool::kLast);
  };
  EXPECT_TRUE(SameBits(last_of(3), last_of(40)));
  EXPECT_FALSE(Near(last_of(2), last_of(40)));
  EXPECT_ERROR(MultiHeadAttention(p / "odd", 8, 4, {.kv_heads = 3}), "kv_heads, 3", "4 heads");
}

TEST(MultiHeadAttention, ServesADecodersStepOnBothExecutors) {
  const Parameters parameters;
  const MultiHeadAttention attention(parameters, 8, 2, {.dropout = 0.3});
  const Tensor x = RandomTensor({6, 8}, 1).WithLoD(LoD::FromLengths({{1, 0, 3, 2}}));
  const Tensor source = RandomTensor({9, 8}, 2).WithLoD(LoD::FromLengths({{4, 2, 3, 0}}));
  const auto decode = [&](Executor executor) {
    SetRandomState({.seed = 1});
    const MultiHeadAttention::Projected projected = attention.Project(source, source);
    const auto cell = [&](Step& step) {
      step.Output(attention.Attend(step.Input(x), {step.StaticSequence(projected.keys),
                                                   step.StaticSequence(projected.values)}));
    };
    return DynamicRnn(x.lod(), cell, {.executor = executor}).outputs[0];
  };
  const Tensor served = attention(x, source, source);
  EXPECT_TRUE(Near(decode(Executor::kPlanned), served));
  EXPECT_TRUE(Near(decode(Executor::kStepwise), served));
  const Tape tape;
  EXPECT_FALSE(Near(decode(Executor::kPlanned), served));
  EXPECT_TRUE(Near(decode(Executor::kPlanned), decode(Executor::kStepwise)));
}

}  // namespace
}  // namespace lode::testing
