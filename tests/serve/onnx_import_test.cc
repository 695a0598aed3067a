// Importing graphs as other tools write them.
#include <filesystem>

#include "tests/examples/shell.h"
#include "tests/serve/onnx_graphs.h"

namespace lode::testing {
namespace {

Tensor Numbers(const std::vector<int64_t>& values) { return Tensor::From<int64_t>(values); }

Tensor RaggedRows(const std::vector<int64_t>& lengths, const Shape& row) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor(row.Inserting(0, lod.rows()), 7).WithLoD(lod);
}

absl::Status RefusalOf(const onnx::ModelProto& model, const OnnxOptions& options = {}) {
  return ParseOnnx(model.SerializeAsString(), options).status();
}

// The rows of the first result, a frame at a time.
Tensor FrameAfterFrame(const Function& function, const Tensor& x) {
  Stream stream(function);
  std::vector<float> all;
  const int64_t size = x.shape().cols();
  for (int64_t t = 0; t <= x.dim(0); ++t) {
    t < x.dim(0) ? stream.Push(x.data<float>().subspan(t * size, size)) : stream.Finish();
    all.insert(all.end(), stream.output<float>().begin(), stream.output<float>().end());
  }
  return Reshape(Tensor::From<float>(all), function.outputs()[0].shape);
}

// `x` is [1, 4, time]. Imported along time, the graph must give on a ragged batch what it gives,
// imported for fixed shapes, on each sequence: in `y` [1, channels, time], or in a `y` of no time.
void ExpectSameInTime(const std::string& nodes, const std::map<std::string, Tensor>& weights,
                      bool streams) {
  SCOPED_TRACE(nodes);
  const onnx::ModelProto model =
      ModelOf("(float[1, 4, T] x) => (float[] y) {" + nodes + "}", weights);
  const Function function = Imported(model, {.time = {{"x", 2}}});
  const Tensor x = RaggedRows({12, 9, 17}, {1, 4});
  const Tensor y = function(x);
  for (int64_t s = 0; s < 3; ++s) {
    const Tensor own = SelectSequences(x, Numbers({s}));
    const Tensor expected = CallOnce(model, {Permute(own.WithLoD({}), {1, 2, 0})})[0];
    if (y.lod().levels() == 0) {
      EXPECT_TRUE(Near(Squeeze(Slice(y, s, s + 1, 0), 0), expected));
      continue;
    }
    const Tensor actual = SelectSequences(y, Numbers({s})).WithLoD({});
    EXPECT_TRUE(Near(Permute(actual, {1, 2, 0}), expected));
    if (streams) {
      EXPECT_TRUE(SameBits(FrameAfterFrame(function, own), actual));
    }
  }
}

const std::map<std::string, Tensor> kInTime = {{"w", RandomTensor({4, 4, 3}, 1)},
                                               {"table", RandomTensor({1, 4, 20}, 2)},
                                               {"two", Tensor::From<int64_t>({2}, {})},
                                               {"one", Tensor::From<int64_t>({1}, {})},
                                               {"zero", Tensor::From<int64_t>({0}, {})},
                                               {"eleven", Tensor::From<int64_t>({11}, {})},
                                               {"cap", Numbers({16})},
                                               {"at0", Numbers({0})},
                                               {"at1", Numbers({1})},
                                               {"at2", Numbers({2})},
                                               {"back1", Numbers({-1})},
                                               {"back2", Numbers({-2})},
                                               {"end", Numbers({INT64_MAX})},
                                               {"start", Numbers({INT64_MIN})},
                                               {"factor", Tensor::From<float>({1, 1, 3})},
                                               {"hidden", Tensor::Full({}, -INFINITY)}};
const std::string kLength =
    "shape = Shape(x) length = Gather(shape, two) lengths = Unsqueeze(length, at0) ";

TEST(OnnxImport, WindowsAlongTimeTakeRaggedBatchesAndStream) {
  for (const std::string nodes : {
           "c = Conv<pads = [2, 2]>(x, w) y = Slice(c, at0, back2, at2)",
           "y = Conv<pads = [1, 4], strides = [2], dilations = [2]>(x, w)",
           "y = Conv<auto_pad = \"SAME_LOWER\">(x, w)",
           "y = ConvTranspose<strides = [3], pads = [2, 0], output_padding = [1]>(x, w)",
           "y = ConvTranspose<dilations = [2], pads = [0, 4]>(x, w)",
           "y = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
           "y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)",
           "y = Resize<mode = \"linear\">(x, , factor)",
           "y = Slice(x, at1, end, at2, at2)",
           "y = Slice(x, back2, end, at2)",
           "y = CumSum<exclusive = 1>(x, two)",
       }) {
    ExpectSameInTime(nodes, kInTime, /*streams=*/true);
  }
}

TEST(OnnxImport, ShapesMayFollowTheLength) {
  for (const std::string nodes : {
           "c = Conv<pads = [2, 2]>(x, w) y = Slice(c, at0, lengths, at2)",
           "c = Conv<pads = [2, 2]>(x, w) n = Neg(lengths) y = Slice(c, n, end, at2)",
           "p = Slice(table, at0, lengths, at2) y = Add(x, p)",
           "r = Range(zero, length, one) f = Cast<to = 1>(r) y = Mul(x, f)",
           "r = Range(one, length, two) y = Gather<axis = 2>(x, r)",
           R"(r = Range(zero, length, one) t = Unsqueeze(r, at1) s = Shape(t) b = Expand(zero, s)
              c = Expand(two, s) i = Concat<axis = 1>(b, c, t) m = ReduceMean<axes = [0, 1], keepdims = 0>(x)
              y = ScatterND(x, i, m))",
           R"(n = Mul(lengths, at2) u = Concat<axis = 0>(at1, n, at2)
              t = Transpose<perm = [0, 2, 1]>(x) v = Reshape(t, u)
              y = Transpose<perm = [0, 2, 1]>(v))",
           R"(n = Mul(length, two) r = Range(zero, n, one) f = Cast<to = 1>(r) s = Sin(f)
              u = Concat<axis = 0>(at1, back1, at2) t = Transpose<perm = [0, 2, 1]>(x)
              v = Reshape(t, u) c = Transpose<perm = [0, 2, 1]>(v) y = Add(c, s))",
       }) {
    ExpectSameInTime(kLength + nodes, kInTime, /*streams=*/true);
  }
  for (const std::string nodes : {
           "y = Conv<auto_pad = \"SAME_UPPER\", strides = [2]>(x, w)",
           "s = ReduceSum(x, at2) f = Cast<to = 1>(length) y = Div(s, f)",
           "m = ReduceMax<axes = [1, 2]>(x) y = Sub(x, m)",
           "y = Gather<axis = 2>(x, back2)",
           "t = Slice(x, back2, end, at2) y = Flatten(t)",
           "y = Slice(x, back1, start, at2, back1)",
           "h = Div(lengths, at2) y = Slice(x, h, end, at2)",
           "h = Div(lengths, back2) y = Slice(x, h, end, at2)",
           "h = Div(lengths, back2) y = Slice(x, h, start, at2, back1)",
           "odd = Mod(lengths, at2) h = Sub(back1, odd) y = Slice(x, at0, h, at2)",
           R"(t = Slice(x, at0, cap, at2) s = Shape(t) n = Gather(s, two) f = Cast<to = 1>(n)
              y = Div(t, f))",
           "n = Sub(length, eleven) m = Max(n, one) f = Cast<to = 1>(m) y = Div(x, f)",
           "n = Sub(length, eleven) b = Greater(n, zero) f = Cast<to = 1>(b) y = Add(x, f)",
           "n = Sub(length, eleven) m = Max(n, zero) f = Cast<to = 1>(m) y = Add(x, f)",
           R"(n = Sub(length, eleven) m = Max(n, zero) b = Equal(m, zero) f = Cast<to = 1>(b)
              y = Add(x, f))",
           "y = Softmax<axis = 2>(x)",
           "y = Concat<axis = 2>(table, x, x)",
       }) {
    ExpectSameInTime(kLength + nodes, kInTime, /*streams=*/false);
  }
}

TEST(OnnxImport, AttentionStreamsIfItsMaskIsCausal) {
  const std::string scores = kLength + "q = Transpose<perm = [0, 2, 1]>(x) s = MatMul(q, x) ";
  const std::string rest = " p = Softmax(m) a = MatMul(p, q) y = Transpose<perm = [0, 2, 1]>(a)";
  ExpectSameInTime(R"(s = Einsum<equation = "bdi,bdj->bij">(x, x) p = Softmax(s)
      a = Einsum<equation = "bij,bdj->bid">(p, x) y = Transpose<perm = [0, 2, 1]>(a))",
                   {}, /*streams=*/false);
  const std::string by_key = "k = Slice(x, at0, at1, at1) ";
  for (const std::string& mask : {
           std::string("m = Identity(s)"),
           by_key + "m = Sub(s, k)",
           by_key + "mean = ReduceMean(k) pads = Less(k, mean) m = Where(pads, hidden, s)",
       }) {
    ExpectSameInTime(scores + mask + rest, kInTime, /*streams=*/false);
  }
  ExpectSameInTime(scores + by_key + R"(pads = Less(k, nought) p = Softmax(s)
      w = Where(pads, nought, p) a = MatMul(w, q) y = Transpose<perm = [0, 2, 1]>(a))",
                   {{"at0", Numbers({0})}, {"at1", Numbers({1})}, {"nought", Tensor::Zeros({})}},
                   /*streams=*/false);
  for (const std::string mask : {
           "square = Concat<axis = 0>(lengths, lengths) all = Expand(hidden, square) later = "
           "Trilu(all, one) m = Add(s, later)",
           "r = Range(zero, length, one) i = Unsqueeze(r, at1) d = Sub(i, r) near = Less(d, two) "
           "past = GreaterOrEqual(d, back1) seen = And(near, past) m = Where(seen, s, hidden)",
       }) {
    ExpectSameInTime(scores + mask + rest, kInTime, /*streams=*/true);
  }
}

TEST(OnnxImport, AFileForOneLengthTakesOthers) {
  const auto attention = [](const std::string& length, const std::string& mask) {
    std::map<std::string, Tensor> weights = kInTime;
    weights["six"] = Numbers({6});
    return Imported(ModelOf("(float[1, 4, " + length + "] x) => (float[] y) {" + mask + R"(
        square = Concat<axis = 0>(lengths, lengths)
        all = Expand(hidden, square)
        later = Trilu(all, one)
        padded = Conv<pads = [2, 2]>(x, w)
        k = Slice(padded, at0, lengths, at2)
        q = Transpose<perm = [0, 2, 1]>(x)
        s = MatMul(q, k)
        m = Add(s, later)
        p = Softmax(m)
        y = MatMul(p, q) })",
                            weights),
                    {.time = {{"x", 2}}});
  };
  const Tensor x = RaggedRows({6, 3, 11}, {1, 4});
  EXPECT_TRUE(Near(attention("6", "lengths = Identity(six)")(x), attention("T", kLength)(x)));
}

TEST(OnnxImport, ASequenceOfOneRowTakesItsOwnBranchButKeepsItsAxis) {
  const auto run = [](const std::string& node) {
    const onnx::ModelProto model = ModelOf("(float[1, 1, T] x) => (float[] y) {" + kLength + R"(
        single = Equal(length, one)
        y = If(single) <else_branch = b () => (float[] same) { same = Identity(x) },
                        then_branch = a () => (float[] other) { other = )" +
                                               node + "}> }",
                                           kInTime);
    const Tensor x = Tensor::From<float>({1, 2, 3}, {3, 1, 1});
    return Imported(model, {.time = {{"x", 2}}})(x.WithLoD(LoD::FromLengths({{1, 2}})));
  };
  EXPECT_TRUE(Holds(run("Neg(x)"), {-1, 2, 3}));
  EXPECT_TRUE(Holds(run("Squeeze(x, at2)"), {1, 2, 3}));
}

TEST(OnnxImport, ALengthThatCannotBeWorkedOutForAShortSequenceThrows) {
  for (const std::string nodes : {
           "all = Concat<axis = 2>(rest, x) s = Shape(all) n = Gather(s, two)",
           "s = Shape(rest) m = Gather(s, two) n = Add(m, length)",
           "k = Sub(length, two) m = Max(k, zero) n = Add(m, length)",
       }) {
    const Function function =
        Imported(ModelOf("(float[1, 1, T] x) => (float[] y) {" + kLength +
                             "rest = Slice(x, at2, end, at2) " + nodes + " y = Cast<to = 1>(n) }",
                         kInTime),
                 {.time = {{"x", 2}}});
    EXPECT_TRUE(Holds(function(RaggedRows({2, 5}, {1, 1})), {2, 8}));
    EXPECT_ERROR(function(RaggedRows({2, 1}, {1, 1})), "sequence 1 has length 1");
  }
}

TEST(OnnxImport, WhereOnnxIsVagueResultsAreThoseOfOnnxRuntime) {
  const auto run = [](const std::string& node, int64_t size, float scale, int opset) {
    const std::map<std::string, Tensor> weights = {{"scale", Tensor::From<float>({scale})},
                                                   {"pads", Numbers({1, 2})}};
    return CallOnce(ModelOf("(float[N] x) => (float[] y) { y = " + node + "}", weights, opset),
                    {Cast(Arange(size), DType::kFloat32)})[0];
  };
  const std::string corners =
      R"(Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scale))";
  EXPECT_TRUE(Holds(run(corners, 7, 0.5, 17), {0, 3, 6}));
  EXPECT_TRUE(Holds(run("Resize(x, scale)", 10, 0.7f, 10), {0, 2, 3, 5, 6, 8, 9}));
  EXPECT_TRUE(Holds(run(R"(Pad<mode = "wrap">(x, pads))", 3, 1, 19), {2, 0, 1, 2, 0, 1}));

  const onnx::ModelProto no_steps = ModelOf(
      "(float[1, 1, 1] x) => (float[] y) { all, y = RNN<hidden_size = 1>(x, w, w, , none, x) }",
      {{"none", Numbers({0})}, {"w", Tensor::Full({1, 1, 1}, 1)}});
  EXPECT_TRUE(Holds(CallOnce(no_steps, {Tensor::Full({1, 1, 1}, 3)})[0], {0}));
}

TEST(OnnxImport, AChoiceThatDependsOnTheLengthIsRefused) {
  const onnx::ModelProto model = ModelOf("(float[1, 4, T] x) => (float[] y) {" + kLength + R"(
      short = Sub(at2, lengths)
      more = Add(short, at2)
      least = Max(more, at0)
      pads = Concat<axis = 0>(at0, at0, at0, at0, at0, least)
      y = Pad(x, pads) })",
                                         kInTime);
  EXPECT_REFUSED(RefusalOf(model, {.time = {{"x", 2}}}), "Pad", "\"pads\", must be a constant");
}

// A convolution over a cache, and an LSTM, with all the state in two tensors.
onnx::ModelProto FrameModel() {
  return ModelOf(R"((float[1, 3, 1] x, float[1, 3, 2] cache, float[2, 1, 4] state)
      => (float[1, 4] y, float[1, 3, 2] next_cache, float[2, 1, 4] next_state) {
        all = Concat<axis = 2>(cache, x)
        next_cache = Slice(all, at1, end, at2)
        c = Conv(all, conv_weight)
        n = BatchNormalization(c, gain, bias, mean, variance)
        t = Transpose<perm = [2, 0, 1]>(n)
        h0, c0 = Split(state)
        unused, h, cell = LSTM<hidden_size = 4>(t, from_input, from_hidden, , , h0, c0)
        next_state = Concat<axis = 0>(h, cell)
        flat = Squeeze(h, at0)
        y = Add(flat, epsilon)
      })",
                 {{"conv_weight", RandomTensor({2, 3, 3}, 1)},
                  {"gain", RandomTensor({2}, 2)},
                  {"bias", RandomTensor({2}, 3)},
                  {"mean", RandomTensor({2}, 4)},
                  {"variance", Tensor::Full({2}, 2)},
                  {"from_input", RandomTensor({1, 16, 2}, 5)},
                  {"from_hidden", RandomTensor({1, 16, 4}, 6)},
                  {"epsilon", Tensor::Full({}, 0.5)},
                  {"at0", Numbers({0})},
                  {"at1", Numbers({1})},
                  {"at2", Numbers({2})},
                  {"end", Numbers({9})}});
}
const OnnxOptions kFrameStates = {.states = {{"cache", "next_cache"}, {"state", "next_state"}}};

TEST(OnnxImport, AGraphOfOneFrameBecomesARecurrence) {
  const Function function = Imported(FrameModel(), kFrameStates);
  EXPECT_EQ(function.input_names(), std::vector<std::string>{"x"});
  EXPECT_EQ(function.output_names(), std::vector<std::string>{"y"});
  const Tensor x = RaggedRows({2, 0, 5}, {1, 3, 1});
  const Tensor last = SelectSequences(x, Numbers({2}));
  const Tensor y = SelectSequences(function(x), Numbers({2})).WithLoD({});
  std::vector<Tensor> call = {{}, Tensor::Zeros({1, 3, 2}), Tensor::Zeros({2, 1, 4})};
  for (int64_t t = 0; t < 5; ++t) {
    call[0] = Squeeze(Slice(last, t, t + 1, 0), 0);
    call = CallOnce(FrameModel(), call);
    EXPECT_TRUE(Near(Squeeze(Slice(y, t, t + 1, 0), 0), call[0]));
  }
  EXPECT_TRUE(SameBits(FrameAfterFrame(function, last), y));
}

TEST(OnnxImport, AnImportedModelIsTunedSavedAndExported) {
  const Function function = Imported(FrameModel(), kFrameStates);
  const TensorMap before = function.parameters().ToTensors();
  const Tensor x = RaggedRows({6}, {1, 3, 1});
  const auto loss = [&] { return Mean(function(x) * function(x)); };
  const float first = loss().Item<float>();
  Adam adam(function.parameters(), {.learning_rate = 0.05});
  for (int i = 0; i < 30; ++i) {
    Tape tape;
    adam.Step(tape.Backward(loss()));
  }
  EXPECT_LT(loss().Item<float>(), first / 2);
  ASSERT_EQ(before.size(), 8);
  for (const auto& [name, values] : before) {
    const bool stays = name == "mean" || name == "variance" || name == "epsilon";
    EXPECT_EQ(static_cast<bool>(SameBits(function.parameters().Get(name), values)), stays) << name;
  }

  ASSERT_OK(function.Save(TempPath("tuned")));
  const Function loaded = LoadFunction(TempPath("tuned")).value();
  EXPECT_EQ(loaded.output_names(), function.output_names());
  ASSERT_OK(SaveOnnx(loaded, TempPath("tuned.onnx")));
  EXPECT_TRUE(Near(CallOnce(ModelIn(TempPath("tuned.onnx")), {x})[0], function(x).WithLoD({})));
}

TEST(OnnxImport, BranchesAndLoopsRun) {
  const onnx::ModelProto model = ModelOf(R"((float[T, 2] x, float[2] first_sum) => (float[] y) {
      shape = Shape(x)
      length = Gather(shape, zero)
      last, y = Loop(length, , first_sum) <body = step (int64 i, bool go, float[2] sum) => (bool more, float[2] next, float[2] out) {
        more = Identity(go)
        row = Gather(x, i)
        first = Gather(row, zero)
        second = Gather(row, one)
        rises = Less(first, second)
        next = If(rises) <then_branch = a () => (float[2] up) { up = Add(sum, row) },
                          else_branch = b () => (float[2] same) { same = Identity(sum) }>
        out = Identity(next)
      }> })",
                                         kInTime);
  const Tensor x = Tensor::From<float>({1, 2, 4, 3, 5, 6}, {3, 2});
  const Tensor start = Tensor::From<float>({10, 20});
  const std::vector<double> sums = {11, 22, 11, 22, 16, 28};
  EXPECT_TRUE(Holds(CallOnce(model, {x, start})[0], sums));
  EXPECT_TRUE(
      Holds(Imported(model, {.time = {{"x", 0}}})(AsOneSequence(x), Unsqueeze(start, 0)), sums));

  const onnx::ModelProto fewer = ModelOf(R"((float[T, 2] x) => (float[] y) {
      shape = Shape(x)
      length = Gather(shape, zero)
      turns = Sub(length, one)
      y = Loop(turns, ) <body = step (int64 i, bool go) => (bool go, float[2] row) {
        row = Gather(x, i) }> })",
                                         kInTime);
  EXPECT_TRUE(Holds(Imported(fewer, {.time = {{"x", 0}}})(AsOneSequence(x)), {1, 2, 4, 3}));
}

TEST(OnnxImport, EveryNodeInTheWayIsListed) {
  const onnx::ModelProto model = ModelOf(R"((float[1, 1, 4] x) => (float[] y) {
      a = NonZero(x)
      b = Relu(a)
      c = Resize<mode = "cubic">(b, , factor)
      d = MatMul(x, factor)
      unread = Det(x)
      e = Add(c, d)
      y = Hardmax(e) })",
                                         kInTime);
  EXPECT_REFUSED(RefusalOf(model), "4 nodes", "NonZero \"a\": Lode has no such operator",
                 "Resize \"c\"", "cubic", "MatMul \"d\": inner sizes differ", "Hardmax \"y\"");
  EXPECT_REFUSED(RefusalOf(ModelOf("(float[1] x) => (float[1] y) { y = Relu(x) }", {}, 8)),
                 "opset 8", "9 to 21");
  EXPECT_REFUSED(RefusalOf(FrameModel(), {.states = {{"cache", "next_state"}}}),
                 "\"cache\" is float32 [1, 3, 2]", "[2, 1, 4]");
  EXPECT_REFUSED(RefusalOf(FrameModel(), {.shapes = {{"x", {1, 3, 2}}}}),
                 "axis 2 of \"x\" has the size 1");
  EXPECT_REFUSED(ParseOnnx("not a model").status(), "not an ONNX file");
}

TEST(OnnxImport, ASmallFileCannotAskForMuch) {
  const std::map<std::string, Tensor> huge = {{"n", Numbers({int64_t{1} << 32})}};
  EXPECT_REFUSED(RefusalOf(ModelOf("(float[1] x) => (float[] y) { y = Expand(x, n) }", huge)),
                 "beyond the limit");
  EXPECT_REFUSED(RefusalOf(ModelOf(R"((float[1] x) => (float[] y) {
      y = Loop(n, , x) <body = step (int64 i, bool go, float[1] a) => (bool go, float[1] a) {}> })",
                                   huge)),
                 "beyond the limit");
  onnx::ModelProto many = ModelOf("(float[1] x) => (float[1] x) {}");
  std::string bytes = many.SerializeAsString();
  many.Clear();
  for (int i = 0; i < 1000; ++i) many.mutable_graph()->add_node();
  const std::string nodes = many.SerializeAsString();
  for (int i = 0; i < 2000; ++i) bytes += nodes;
  EXPECT_REFUSED(ParseOnnx(bytes).status(), "the number of messages");
}

TEST(OnnxImport, ExternalDataMustLieBesideTheModel) {
  onnx::ModelProto model = ModelOf("(float[2] x) => (float[2] y) { y = Add(x, w) }",
                                   {{"w", Tensor::From<float>({1, 2})}});
  onnx::TensorProto& weight = *model.mutable_graph()->mutable_initializer(0);
  std::filesystem::create_directories(TempPath("folder"));
  for (const char* name : {"folder/data", "secret"})
    ASSERT_OK(WriteFile(TempPath(name), "skip" + weight.raw_data()));
  std::filesystem::create_symlink(TempPath("secret"), TempPath("folder/link"));
  weight.clear_raw_data();
  weight.set_data_location(onnx::TensorProto::EXTERNAL);
  const auto load = [&](const std::string& location, const char* offset) {
    weight.clear_external_data();
    for (const auto& [key, value] : {std::pair("location", location), {"offset", offset}}) {
      weight.add_external_data()->set_key(key);
      weight.mutable_external_data()->rbegin()->set_value(value);
    }
    WriteFile(TempPath("folder/m.onnx"), model.SerializeAsString()).IgnoreError();
    return LoadOnnx(TempPath("folder/m.onnx"));
  };
  EXPECT_TRUE(Holds(load("data", "4").value().parameters().Get("w"), {1, 2}));
  EXPECT_REFUSED(RefusalOf(model), "must be read from a file");
  EXPECT_REFUSED(load("data", "5").status(), "needs 8 bytes");
  EXPECT_REFUSED(load("absent", "4").status(), "absent", "No such file");
  for (const std::string& outside :
       {std::string("../secret"), TempPath("secret"), std::string("link"), std::string(".")})
    EXPECT_REFUSED(load(outside, "4").status(), "must lie beside the model");
}

}  // namespace
}  // namespace lode::testing
