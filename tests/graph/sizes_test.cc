// The sizes that `Compile` knows, and those that it leaves to each call.
#include <algorithm>

#include "lode/lode.h"
#include "tests/graph/reloaded.h"

namespace lode::testing {
namespace {

using OfBatch = std::function<Tensor(const Tensor&)>;

Tensor Sequences(const std::vector<int64_t>& lengths, int64_t width = 3) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor({lod.rows(), width}, lod.rows() + 1).WithLoD(lod);
}

std::vector<Tensor> VariedBatches() {
  return {Sequences({4, 8}), Sequences({6}), Sequences({2, 0, 12, 4})};
}

// Compiles `model` on the first batch, and runs no kernel for that. Both the function and its
// reloaded twin declare a result of the sizes `expected`, and have the model's bits on each batch.
void ExpectSizes(const Parameters& parameters, const OfBatch& model, const Shape& expected,
                 const std::vector<Tensor>& batches = VariedBatches()) {
  std::vector<Function> functions;
  {
    const Profile profile;
    functions.push_back(Compile(parameters, model, batches[0]));
    functions.push_back(Reloaded(functions[0]));
    for (const Profile::Row& row : profile.rows()) ADD_FAILURE() << row.op << " ran";
  }
  for (const Function& function : functions) {
    EXPECT_EQ(function.outputs()[0].shape, expected);
    for (const Tensor& x : batches) {
      const Tensor result = function(x);
      EXPECT_TRUE(SameBits(result, model(x)));
      EXPECT_EQ(result.lod(), model(x).lod());
    }
  }
}

#define EXPECT_SIZES(expression, ...)                                         \
  {                                                                           \
    SCOPED_TRACE(#expression);                                                \
    ExpectSizes(p, [&](const Tensor& x) { return expression; }, __VA_ARGS__); \
  }

Tensor MaskOf(const Tensor& x) { return Cast(SequenceMask(SequenceLengths(x)), DType::kFloat32); }

TEST(Sizes, FollowPaddedTensorsThroughOps) {
  const Parameters p;
  const Linear linear(p / "linear", 3, 4);
  const Lstm lstm(p / "lstm", 4, 5);
  const auto pad = [](const Tensor& x) { return SequencePad(x); };
  EXPECT_SIZES(Softmax(linear(pad(x)), 1), {-1, -1, 4});
  EXPECT_SIZES(Sum(pad(x) * Unsqueeze(MaskOf(x), 2), 1), {-1, 3});
  EXPECT_SIZES(MatMul(pad(x), Transpose(pad(x), 1, 2)), {-1, -1, -1});
  EXPECT_SIZES(MatMul(Transpose(pad(x), 1, 2), linear(pad(x))), {-1, 3, 4});
  EXPECT_SIZES(Einsum("bt,btd->bd", MaskOf(x), pad(x)), {-1, 3});
  EXPECT_SIZES(Einsum("...d,ed->e...", pad(x), linear.weight()), {4, -1, -1});
  EXPECT_SIZES(Jacobian([](const Tensor& y) { return Einsum("bd,be->bde", y, y); }, x),
               {-1, 3, 3, 3});
  EXPECT_SIZES(lstm(SequenceUnpad(linear(pad(x)), SequenceLengths(x))).output, {-1, 5});
  EXPECT_SIZES(LayerNorm(pad(x), Tensor::Full({3}, 2), {}), {-1, -1, 3});
  EXPECT_SIZES(GroupNorm(Transpose(pad(x), 1, 2), 3, Tensor::Full({3}, 2), {}), {-1, 3, -1});
  EXPECT_SIZES(MseLoss(pad(x), Tanh(pad(x))), {-1});
  EXPECT_SIZES(Stack({pad(x), pad(x)}, 2), {-1, -1, 2, 3});
  EXPECT_SIZES(Concat({pad(x), linear(pad(x))}, 2), {-1, -1, 7});
  EXPECT_SIZES(Concat({pad(x), SequencePad(x, {.length = 12})}, 1), {-1, -1, 3});
  EXPECT_SIZES(Slice(pad(x), 1, 3, 1), {-1, 2, 3});
  EXPECT_SIZES(Slice(pad(x), 1, -1, 1), {-1, -1, 3});
  EXPECT_SIZES(Split(MaskOf(x), 2)[1], {-1, -1});
  EXPECT_SIZES(TopK(pad(x), 5, {.axis = 1}).values, {-1, 5, 3});
  EXPECT_SIZES(Reshape(pad(x), {-1, 3}), {-1, 3});
  EXPECT_SIZES(Reshape(pad(x), {2, -1}), {2, -1});
  EXPECT_SIZES(Grad([&](const Tensor& y) { return Softmax(y, 1) * y; }, pad(x)), {-1, -1, 3});
  EXPECT_SIZES(Jvp([&](const Tensor& y) { return Tanh(linear(y)); }, pad(x), pad(x)).tangent,
               {-1, -1, 4});
}

TEST(Sizes, TellAWidthOfZeroFromAnUnknownOne) {
  const Parameters p;
  EXPECT_SIZES(Slice(x, 3, 3), {-1, 0});
  EXPECT_SIZES(Concat({SequencePad(x), Slice(SequencePad(x), 0, 0, 2)}, 2), {-1, -1, 3});
}

TEST(Sizes, LetConstantsMeetTheBatch) {
  const Parameters p;
  const Parameter w = p.Add("w", {7, 2}, init::Normal());
  const Tensor keys = Sequences({2, 3});
  const Tensor each = RandomTensor({2, 3}, 9);
  const std::vector<Tensor> pairs = {Sequences({3, 4}), Sequences({7, 0})};
  const auto with_static = [&](const Tensor& x) {
    return DynamicRnn(x.lod(), [&](Step& step) { step.Output(step.Input(x) * step.Static(each)); })
        .outputs[0];
  };
  EXPECT_SIZES(MatMul(Transpose(x.WithLoD({})), w), {3, 2}, pairs);
  EXPECT_SIZES(Concat({w, x}), {-1, 5}, pairs);
  EXPECT_SIZES(Attention(x, keys, keys), {-1, 3}, pairs);
  EXPECT_SIZES(SequenceConcat({keys, x}), {-1, 3}, pairs);
  EXPECT_SIZES(SequenceOuterAdd(keys, x), {-1, 3}, pairs);
  EXPECT_SIZES(SequenceExpandAs(each, x), {-1, 3}, pairs);
  EXPECT_SIZES(Concat({keys, x}, 0), {-1, 3}, pairs);
  EXPECT_SIZES(SelectSequences(x, Tensor::From<int64_t>({1, 1})), {-1, 3}, pairs);
  EXPECT_SIZES(x.WithLoD(LoD::FromLengths({{5, 2}})), {7, 3}, pairs);
  EXPECT_SIZES(keys.WithLoD(x.WithLoD({}).lod()), {5, 3}, pairs);
  const auto as_gain = [&](const Tensor& x) {
    return Jvp([&](const Tensor& gain) { return RmsNorm(Concat({w, Slice(w, 0, 1)}), gain); }, x, x)
        .tangent;
  };
  EXPECT_SIZES(as_gain(x.WithLoD({})), {7, 3}, pairs);
  EXPECT_SIZES(with_static(x), {-1, 3}, pairs);
  EXPECT_ERROR(Compile(p, with_static, Sequences({1, 2, 3})), "Static", "3 sequences");
}

TEST(Sizes, AreKnownForWhatComesOfWeightsAndConstants) {
  const Parameters p;
  const Embedding embed(p / "embed", 5, 3);
  const Gru gru(p / "gru", 3, 3);
  const Tensor names = Ragged<int64_t>({{1, 2}, {3}, {4, 0, 1}});
  const auto labels = [&] { return gru(SequenceReverse(embed(names))); };
  EXPECT_SIZES(Affine(x, labels().final), {-1, 3});
  EXPECT_SIZES(Affine(x, SelectSequences(labels().output, Tensor::From<int64_t>({2, 0}))), {-1, 5});
}

TEST(Sizes, AreLeftOpenWhereAnInputsRowsDecideThem) {
  const auto model = [](const Tensor& x, const Tensor& gain, const Tensor& w) {
    return std::vector<Tensor>{x * gain, Affine(x * gain, w)};
  };
  const Function f =
      Compile({}, model, Sequences({4}), RandomTensor({3}, 1), RandomTensor({5, 3}, 2));
  EXPECT_EQ(f.outputs()[0].shape, Shape(-1, 3));
  EXPECT_EQ(f.outputs()[1].shape, Shape(-1, -1));
  EXPECT_EQ(f.Call({Sequences({2}), RandomTensor({3}, 1), RandomTensor({9, 3}, 2)})[1].shape(),
            Shape(2, 9));
}

TEST(Sizes, CannotBeReadIfTheyAreUnknown) {
  const auto padded_length = [](const Tensor& x, const Tensor& gain) {
    const Tensor padded = SequencePad(x * gain);
    return Sum(padded, 1) / static_cast<double>(padded.dim(1));
  };
  EXPECT_ERROR(Compile({}, padded_length, Sequences({4, 8}), RandomTensor({3}, 1)), "dim",
               "any rows");
  const auto mask_width = [](const Tensor& n) {
    return n * static_cast<double>(SequenceMask(n).dim(1));
  };
  EXPECT_ERROR(Compile({}, mask_width, Tensor::From<int64_t>({3, 1})), "dim", "any rows");
}

// A recurrence whose step has the padded batch, and a memory as long as that.
OfBatch OverPadded(const std::function<Tensor(const Tensor& keys, const Tensor& row)>& read) {
  return [=](const Tensor& x) {
    const Tensor padded = SequencePad(x);
    const Tensor mask = MaskOf(x);
    const auto function = [&](Step& step) {
      const Tensor keys = step.Static(padded);
      const StepMemory seen = step.Memory(mask);
      seen.Update(Softmax(seen.previous() + Sum(keys, 2)));
      step.Output(read(keys * Unsqueeze(seen.previous(), 2), step.Input(x)));
    };
    return DynamicRnn(x.lod(), function).outputs[0];
  };
}

TEST(Sizes, StayUnknownInsideAStep) {
  using Row = const Tensor&;
  ExpectSizes({}, OverPadded([](Row keys, Row x) { return x + Sum(keys, 1); }), {-1, 3},
              {Sequences({4, 8}), Sequences({0, 0}), Sequences({1})});
  ExpectSizes({}, OverPadded([](Row keys, Row x) { return Einsum("btd,bd->bt", keys, x); }),
              {-1, -1}, {Sequences({4, 8}), Sequences({0, 0}), Sequences({1})});
  ExpectSizes({}, OverPadded([](Row keys, Row x) { return MatMul(keys, Unsqueeze(x, 2)); }),
              {-1, -1, 1});
  ExpectSizes({}, OverPadded([](Row keys, Row) { return Slice(keys, 0, 2, 1); }), {-1, 2, 3});
  ExpectSizes({}, OverPadded([](Row keys, Row) {
                return Grad([](Row y) { return Softmax(y, 1) * y; }, keys);
              }),
              {-1, -1, 3});
  const auto mean = [](Row keys, Row) {
    return Sum(keys, 1) / static_cast<double>(Tanh(keys).dim(1));
  };
  EXPECT_ERROR(Compile({}, OverPadded(mean), Sequences({4, 8})), "dim", "any rows");
}

TEST(Sizes, NeedNoExampleThatIsLongEnough) {
  const Parameters p;
  const Convolution conv(p / "conv", 3, 4, 5, {.padding = 0});
  const BatchNormalization norm(p / "norm", 4);
  EXPECT_SIZES(norm(conv(x)), {-1, 4}, {Sequences({3}), Sequences({9, 6})});
  const Function top =
      Compile({}, [](const Tensor& x) { return TopK(x, 9, {.axis = 0}).values; }, Sequences({1}));
  EXPECT_EQ(top(Sequences({12})).shape(), Shape(9, 3));
  EXPECT_ERROR(top(Sequences({8})), "TopK", "cannot take 9");
}

TEST(Sizes, LeaveALongExampleOutOfTheFile) {
  const Parameters p;
  const BatchNormalization norm(p / "norm", 80);
  const auto model = [&](const Tensor& x) { return norm(LogMel(x)); };
  const Function f = Reloaded(Compile(p, model, Sequences({960'000}, 1)));
  EXPECT_TRUE(SameBits(f(Sequences({1000}, 1)), model(Sequences({1000}, 1))));
}

TEST(Sizes, ThatAConstantFixesMustSuitTheExample) {
  const auto beside = [](const Tensor& x) { return Concat({Tensor::Zeros({1, 2}), Tanh(x)}); };
  EXPECT_ERROR(beside(Sequences({4})), "Concat", "row counts differ", "[1, 2]", "[4, 3]");
  EXPECT_ERROR(Compile({}, beside, Sequences({4})), "Concat", "row counts differ", "[1, 2]",
               "[4, 3]");
  ExpectSizes({}, beside, {-1, 5}, {Sequences({1})});
  const auto loss = [](const Tensor& x) { return MseLoss(x, Tensor::Zeros({2, 3})); };
  EXPECT_ERROR(Compile({}, loss, Sequences({4})), "MseLoss", "[4, 3]");
  EXPECT_ERROR(
      Compile(
          {}, [](const Tensor& x) { return Squeeze(Sum(x.WithLoD({}), 1), 0); }, Sequences({4})),
      "Squeeze", "[4]");
}

// Ops as a user writes them who has not heard of unknown sizes.

int64_t LongestOf(const LoD& lod) {
  int64_t longest = 0;
  for (const int64_t length : lod.Lengths(-1)) longest = std::max(longest, length);
  return longest;
}

// Ones, in a shape that `shape_of` finds.
template <Shape (*kShapeOf)(Rule&)>
struct OnesOp {
  // In a template, g++ 16 crashes on these braces unless the type stands before them.
  static constexpr OpTraits kTraits = OpTraits{.name = "Ones", .integers = true};
  void Infer(Rule& rule) const { rule.Output(kShapeOf(rule)); }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    k.out().Fill(1);
  }
};

Shape OneRowMore(Rule& rule) { return rule.shape(0).With(0, rule.shape(0)[0] + 1); }
Shape OneMoreThanLongest(Rule& rule) {
  rule.PerSequence({0});
  return {rule.lod(0).sequences(0), LongestOf(rule.lod(0)) + 1};
}
Shape OneColumnMore(Rule& rule) {
  rule.Rowwise({0});
  return rule.shape(0).With(1, rule.shape(0)[1] + 1);
}
Shape OneMoreThanFirstValue(Rule& rule) { return {2, rule.values<int64_t>(0)[0] + 1}; }
Shape WiderFrom100Rows(Rule& rule) { return {2, rule.shape(0)[0] == 100 ? 6 : 5}; }

// Each sequence without its first row.
struct TailsOp {
  static constexpr OpTraits kTraits = {.name = "Tails", .linear = true};
  void Infer(Rule& rule) const { rule.PerSequence({0}); }
  Tensor Expand(absl::Span<const Tensor> inputs) const {
    std::vector<int64_t> starts = inputs[0].lod().Lengths(0);
    for (int64_t& start : starts) start = std::min<int64_t>(start, 1);
    const Tensor first = Tensor::From<int64_t>(starts);
    return SequenceSlice(inputs[0], first, SequenceLengths(inputs[0]) - first);
  }
};

struct FlattenOp {
  static constexpr OpTraits kTraits = {.name = "Flatten"};
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    return Reshape(inputs[0], {inputs[0].dim(0), inputs[0].shape().cols()});
  }
};

// The same as `OneMoreThanLongest`, from a rule that says what it knows.
Shape DeclaredLongest(Rule& rule) {
  rule.AllowUnknown();
  if (!rule.has_lengths(0)) return {Rule::kUnknown, Rule::kUnknown};
  return OneMoreThanLongest(rule);
}

void ExpectOwnOp(const Parameters& p, const OfBatch& model, const Shape& expected) {
  const Function f = Compile(p, model, Sequences({4, 8}));
  EXPECT_EQ(f.outputs()[0].shape, expected);
  for (const Tensor& x : VariedBatches()) EXPECT_TRUE(SameBits(f(x), model(x)));
}

template <Shape (*kShapeOf)(Rule&)>
Tensor Ones(const Tensor& x) {
  return Apply(OnesOp<kShapeOf>{}, {x});
}

TEST(Sizes, OfAnOpOfYourOwnAreKnownOnlyIfTheyAreFixed) {
  ExpectOwnOp({}, Ones<OneRowMore>, {-1, 3});
  ExpectOwnOp({}, Ones<OneMoreThanLongest>, {-1, -1});
  ExpectOwnOp({}, Ones<DeclaredLongest>, {-1, -1});
  ExpectOwnOp({}, Ones<OneColumnMore>, {-1, 4});
  ExpectOwnOp({}, [](const Tensor& x) { return Ones<OneColumnMore>(SequencePad(x)); }, {-1, -1, 3});
  ExpectOwnOp(
      {}, OverPadded([](const Tensor& keys, const Tensor&) { return Ones<OneColumnMore>(keys); }),
      {-1, -1, 3});
  ExpectOwnOp(
      {}, [](const Tensor& x) { return Ones<OneMoreThanFirstValue>(Max(SequenceLengths(x), 0)); },
      {2, -1});
  ExpectOwnOp({}, [](const Tensor& x) { return Apply(FlattenOp{}, {Unsqueeze(x, 2)}); }, {-1, 3});
  ExpectOwnOp({}, [](const Tensor& x) { return Apply(FlattenOp{}, {SequencePad(x)}); }, {-1, -1});
  const Parameters p;
  const Gru gru(p, 3, 5);
  ExpectSizes(p, [&](const Tensor& x) { return gru(x).final; }, {-1, 5});
  ExpectOwnOp(p, [&](const Tensor& x) { return gru(Apply(TailsOp{}, {x})).output; }, {-1, 5});
}

TEST(Sizes, ThatTrialsGaveAreCheckedAtEachCall) {
  const Function f = Compile({}, Ones<WiderFrom100Rows>, Sequences({4}));
  EXPECT_EQ(f(Sequences({99})).shape(), Shape(2, 5));
  EXPECT_ERROR(f(Sequences({100})), "Ones", "[2, 6]", "compiled as [2, 5]", "AllowUnknown");
}

}  // namespace
}  // namespace lode::testing
