// Streams and `Resume` under the other transforms, with ops of a user's own, and as they grow.
#include <gmock/gmock.h>

#include "lode/lode.h"
#include "tests/graph/reloaded.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

Tensor Signals(const std::vector<int64_t>& lengths, uint64_t seed = 1, int64_t width = 2) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor({lod.rows(), width}, seed).WithLoD(lod);
}

// `x`, which is one sequence, in two windows.
Tensor InTwoWindows(const Function& model, const Tensor& x, int64_t cut) {
  TensorMap state;
  const auto window = [&](int64_t begin, int64_t end) {
    return Resume(model, Slice(x, begin, end, 0).WithLoD(LoD::FromLengths({{end - begin}})),
                  state)[0];
  };
  const Tensor first = window(0, cut);
  return SequenceConcat({first, window(cut, x.dim(0))});
}

class Resumed : public ::testing::Test {
 protected:
  Tensor Fresh(const Tensor& x) const {
    TensorMap state;
    return Resume(model_, x, state)[0];
  }

  const Parameters p_;
  const Convolution conv_{p_ / "conv", 2, 2, 3, {.causal = true}};
  const Gru gru_{p_ / "gru", 2, 2};
  const Parameter start_ = p_.Add("start", {1, 2}, init::Normal());
  const Tensor x_ = Signals({5, 0, 3});
  const Function model_ = Compile(
      p_,
      [&](const Tensor& x) {
        const Tensor h = gru_(conv_(x), {.h = {start_}}).output;
        return SequenceCumulativeSum(Attention(h, h, h, {.causal = true}));
      },
      x_);
};

TEST_F(Resumed, HasTheDerivativesOfTheCall) {
  const auto fresh = [&](const Tensor& x) { return Fresh(x); };
  EXPECT_TRUE(Near(Grad(fresh, x_), Grad(model_, x_)));
  EXPECT_TRUE(Near(Jvp(fresh, x_, x_).tangent, Jvp(model_, x_, x_).tangent));
  EXPECT_TRUE(Near(Hvp(fresh, x_, x_), Hvp(model_, x_, x_)));
  const TensorMap expected = Grad([&] { return model_(x_); }, p_);
  for (const auto& [name, gradient] : Grad([&] { return Fresh(x_); }, p_)) {
    EXPECT_TRUE(Near(gradient, expected.at(name))) << name;
    EXPECT_GT(Sum(Abs(gradient)).Item<float>(), 0) << name;
  }
}

TEST_F(Resumed, LeavesAPlainStateBehindADerivative) {
  TensorMap state;
  Jvp([&](const Tensor& x) { return Resume(model_, x, state)[0]; }, x_, x_);
  StreamSet set(model_, 3);
  set.Push(x_);
  EXPECT_TRUE(SameBits(Resume(model_, x_, state)[0], set.Push(x_)));
}

TEST_F(Resumed, AndStreamsFollowWithValues) {
  const TensorMap other = {{"start", RandomTensor({1, 2}, 5)}, {"conv.bias", RandomTensor({2}, 6)}};
  const Tensor expected = WithValues([&] { return model_(x_); }, p_, other);
  EXPECT_FALSE(SameBits(expected, model_(x_)));
  EXPECT_TRUE(SameBits(WithValues([&] { return Fresh(x_); }, p_, other), expected));
  EXPECT_TRUE(
      SameBits(WithValues([&] { return StreamSet(model_, 3).Push(x_); }, p_, other), expected));
}

TEST_F(Resumed, AndStreamsRefuseWhatWouldTakeThemForConstants) {
  EXPECT_ERROR(Compile(p_, [&](const Tensor& x) { return Fresh(x); }, x_), "Resume", "compiled");
  const auto push = [&](const Tensor& x) { return StreamSet(model_, 3).Push(x); };
  EXPECT_ERROR(Grad(push, x_), "StreamSet", "Resume");
  EXPECT_ERROR(Grad([&] { return push(x_); }, p_), "StreamSet", "constants");
  EXPECT_ERROR(
      Compile(p_, [&](const Tensor& x) { return x + push(x_); }, x_), "StreamSet", "Compile");
  Tape tape;
  EXPECT_ERROR(push(tape.Watch(x_)), "StreamSet", "gradient");
}

TEST_F(Resumed, FindsTheFirstNaNInAStep) {
  const Tensor x = Ragged<float>({{1, 1}, {1, 1, -1}});
  const auto model = [&](const Tensor& x) {
    return DynamicRnn(x.lod(), [&](Step& step) { step.Output(Tanh(Log(step.Input(x)))); }).outputs;
  };
  const Function f = Compile(p_, model, x);
  const Tape tape({.check_finite = true});
  TensorMap state;
  EXPECT_ERROR(Resume(f, x, state), "Log", "sequence 1", "time step 2");
}

TEST_F(Resumed, HasOneStateWithDropoutAndWithout) {
  const Convolution beside(p_ / "beside", 2, 2, 3, {.causal = true});
  const Function f = Compile(
      p_,
      [&](const Tensor& x) {
        const Tensor first = conv_(Dropout(x, 0.5));
        return first * beside(x);
      },
      x_);
  const Tensor x = Signals({4});
  TensorMap state;
  {
    const Tape tape;
    Resume(f, x, state);
  }
  Stream stream(f);
  ASSERT_EQ(stream.Restore(state), absl::OkStatus());
  EXPECT_TRUE(
      std::ranges::equal(stream.state().at("past.1").data<float>(), x.data<float>().subspan(4)));
  state = stream.state();
  const Tape tape;
  EXPECT_EQ(Resume(f, x, state)[0].dim(0), 4);
}

// As the first release wrote it: windows that read one value alike have one past between them.
TEST_F(Resumed, OpensAStateWithSharedPasts) {
  const Convolution beside(p_ / "beside", 2, 2, 3, {.causal = true});
  const Function f = Compile(
      p_,
      [&](const Tensor& x) {
        const Tensor first = conv_(x);
        return conv_(first * beside(x));
      },
      x_);
  const Tensor x = Signals({6});
  Stream stream(f);
  stream.Push(x.data<float>().first(8));
  const TensorMap now = stream.state();
  ASSERT_EQ(now.size(), 4);
  TensorMap old = {
      {"frames", now.at("frames")}, {"past.0", now.at("past.0")}, {"past.1", now.at("past.2")}};
  const Tensor rest = Slice(f(x), 4, 6, 0);
  Stream other(f);
  ASSERT_EQ(other.Restore(old), absl::OkStatus());
  other.Push(x.data<float>().subspan(8));
  EXPECT_TRUE(std::ranges::equal(other.output<float>(), rest.data<float>()));
  EXPECT_TRUE(
      SameBits(Resume(f, Slice(x, 4, 6, 0).WithLoD(LoD::FromLengths({{2}})), old)[0], rest));
}

// Made of a window, a recurrence and dropout, with no entry anywhere else.
struct Smoother {
  static constexpr OpTraits kTraits = {.name = "Smoother"};
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    const Tensor x = Dropout(Mean(SequenceWindows(inputs[0], 2, {.causal = true}), 2), 0.5);
    return DynamicRnn(x.lod(),
                      [&](Step& step) {
                        const StepMemory sum = step.Memory(2);
                        sum.Update(Tanh(sum.previous() + step.Input(x)));
                        step.Output(sum.previous());
                      })
        .outputs[0];
  }
};

TEST(OwnOps, StreamIfTheirPartsDo) {
  const Tensor x = Signals({9});
  const Function f = Compile({}, [](const Tensor& x) { return Apply(Smoother{}, {x}); }, x);
  EXPECT_TRUE(SameBits(StreamSet(f, 1).Push(x), f(x)));
  EXPECT_TRUE(SameBits(InTwoWindows(f, x, 4), f(x)));
  const Tensor without_dropout = f(x);
  const Tape tape;
  EXPECT_FALSE(SameBits(InTwoWindows(f, x, 4), without_dropout));
}

// It must see the lengths, and has no rule for its tangent.
struct SquareOfFirst {
  static constexpr OpTraits kTraits = {.name = "SquareOfFirst"};
  void Infer(Rule& /*rule*/) const {}
  Tensor Expand(absl::Span<const Tensor> x) const {
    return Pow(Slice(x[0], 0, x[0].lod().Lengths(0)[0], 0), 2);
  }
};

TEST(OwnOps, TakeTheirTangentsFromTheirParts) {
  const Tensor x = Ragged<float>({{1, 2}, {3}});
  const auto f = [](const Tensor& x) { return Apply(SquareOfFirst{}, {x}); };
  EXPECT_TRUE(Holds(Jvp(f, x, x).tangent, {2, 8}));
  EXPECT_TRUE(Holds(Hvp(f, x, x), {2, 4, 0}));
}

// Multiplies each row by its number.
struct ByPosition {
  static constexpr OpTraits kTraits = {.name = "ByPosition"};
  void Infer(Rule& rule) const {
    rule.PerSequence({0});
    rule.Output(rule.shape(0), rule.lod(0));
  }
  template <class T>
  static void Scale(View<const T> x, GradientView<T> y, int64_t first) {
    for (int64_t r = 0; r < x.rows; ++r) {
      for (int64_t c = 0; c < x.cols; ++c) y.Put(r, c, x[r][c] * static_cast<T>(first + r));
    }
  }
  // These two are for one sequence.
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Slide(k, 0);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Scale<T>(k.dout(), k.din(0), 0);
  }
  Reach InTime(absl::Span<const Shape> /*operands*/) const { return {}; }
  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    Scale<T>(k.in(0), {k.out(), Request::kWrite}, first);
  }
};

TEST(OwnOps, KnowTheirRowsNumbersInALaterWindow) {
  const Tensor x = Signals({5});
  const Function f = Compile({}, [](const Tensor& x) { return Apply(ByPosition{}, {x}); }, x);
  EXPECT_TRUE(SameBits(InTwoWindows(f, x, 3), f(x)));
  EXPECT_TRUE(Near(Grad([&](const Tensor& x) { return InTwoWindows(f, x, 3); }, x), Grad(f, x)));
}

TEST(Growth, ResumeAttendsFromTheNewRowsAlone) {
  const Tensor x = Signals({40});
  const Function f =
      Compile({}, [](const Tensor& x) { return Attention(x, x, x, {.causal = true}); }, x);
  TensorMap state;
  Resume(f, x, state);
  Tape tape;
  Resume(f, tape.Watch(Signals({3})), state);
  EXPECT_THAT(tape.Explain().Text(), ::testing::ContainsRegex("Attention[^\n]*\\[3, 2\\]"));
}

TEST(Growth, ADecoderSetsAsideOnlyWhatItUses) {
  const Parameters p;
  const Embedding embed(p, 7, 64);
  const Tensor prompt = Ragged<int64_t>({{1}});
  const Function f = Compile(
      p,
      [&](const Tensor& ids) {
        const Tensor h = embed(ids);
        return Affine(Attention(h, h, h, {.causal = true}), embed.weight());
      },
      prompt);
  int64_t told = 0;
  const auto some = [&](int64_t, int64_t) { return ++told < 600; };
  const Tensor tokens =
      GreedyDecode(f, prompt, {.max_length = 1'000'000'000, .on_token = some}).tokens;
  EXPECT_TRUE(SameBits(tokens, GreedyDecode(f, prompt, {.max_length = 600}).tokens));
}

TEST(Growth, ASetHasMoreStreamsThanOneRun) {
  const Parameters p;
  const Convolution ahead(p / "ahead", 2, 2, 3);
  const Gru gru(p / "gru", 2, 2);
  const LoD lod = RandomLoD(1, 300, 20, 1);
  const Tensor x = Signals(lod.Lengths(0));
  const Function f = Compile(
      p,
      [&](const Tensor& x) {
        const Tensor h = gru(ahead(x)).output;
        return Attention(h, h, h, {.causal = true});
      },
      x);
  StreamSet set(f, 300);
  std::vector<Tensor> parts = {set.Push(x)};
  for (int64_t s = 0; s < 300; ++s) parts.push_back(set.Finish(s));
  EXPECT_TRUE(SameBits(SequenceConcat(parts), f(x)));
}

TEST(Growth, ASmallFileCannotMakeAHugeStream) {
  const auto far = [](const Tensor& x) {
    return SequenceWindows(x, 2, {.causal = true, .dilation = 1 << 28});
  };
  const Function f = Reloaded(Compile({}, far, Signals({1})));
  EXPECT_ERROR(Stream(f), "limit", "max_bytes");
  EXPECT_ERROR(StreamSet(f, 2), "limit", "max_bytes");
  TensorMap state;
  EXPECT_ERROR(Resume(f, Signals({2}), state), "Resume", "limit");
  const Function near =
      Compile({}, [](const Tensor& x) { return SequenceWindows(x, 9); }, Signals({1}));
  EXPECT_ERROR(Stream(near, {.max_bytes = 2000}), "limit", "max_bytes");
  EXPECT_EQ(Stream(near, {.max_bytes = 1 << 20}).latency(), 4);
}

}  // namespace
}  // namespace lode::testing
