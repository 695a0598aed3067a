#include <gmock/gmock.h>
#include <pthread.h>

#include <cmath>
#include <thread>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using ::testing::HasSubstr;
using testing::Holds;
using testing::Near;
using testing::RandomTensor;

Tensor Floats(absl::Span<const float> values) { return Tensor::From<float>(values); }

TEST(Tape, GivesGradientsOfWatchedTensorsAndParametersOnly) {
  const Parameter unused("unused", Floats({1, 2}));
  const Tensor t = Ragged<float>({{1, 2}, {3}});
  Tape tape;
  const Tensor x = tape.Watch(t);
  const Tensor idle = tape.Watch(t);
  const Tensor square = tape.Watch(x * x);
  const Tensor loss = Sum(square * 2 + x);
  const Gradients gradients = tape.Backward(loss);
  EXPECT_TRUE(Near(gradients[x], Ragged<float>({{5, 9}, {13}})));
  EXPECT_TRUE(Holds(gradients[square], {2, 2, 2}));
  EXPECT_TRUE(Holds(gradients[idle], {0, 0, 0}));
  EXPECT_TRUE(Holds(gradients[unused], {0, 0}));
  EXPECT_ERROR(gradients[t], "neither a parameter nor watched");
  EXPECT_ERROR(gradients[loss], "neither a parameter nor watched");
}

TEST(Tape, RefusesMistakesAndStaysUsable) {
  Tape tape;
  const Tensor x = tape.Watch(Floats({1, 2}));
  EXPECT_ERROR(Tape(), "Tape", "already");
  EXPECT_ERROR(tape.Watch(Tensor::From<int64_t>({1})), "Watch", "int64");
  EXPECT_ERROR(tape.Backward(x), "Backward", "scalar", "[2]");
  EXPECT_ERROR(tape.Backward(Tensor::Full({}, 1)), "Backward", "not recorded");
  EXPECT_ERROR(tape.Backward(x, Floats({1})), "Backward", "[1]", "[2]");
  EXPECT_ERROR(x + Floats({1, 2, 3}), "Add", "[2]", "[3]");
  const Tensor seed = Floats({1, 10});
  EXPECT_TRUE(Holds(tape.Backward(x * x + x, seed)[x], {3, 50}));
  EXPECT_TRUE(Holds(seed, {1, 10}));
  EXPECT_ERROR(tape.Backward(Sum(x)), "Backward", "already");
}

TEST(Tape, DetachingPausingAndFinishingMakeConstants) {
  Tensor old;
  {
    Tape tape;
    old = tape.Watch(Floats({3})) * 1;
  }
  Tape tape;
  const Tensor x = tape.Watch(Floats({2}));
  Tensor paused;
  {
    const PauseTape pause;
    EXPECT_FALSE(IsTraining());
    paused = x * x;
    EXPECT_ERROR(Tape(), "do not nest, even while one is paused");
  }
  EXPECT_TRUE(IsTraining());
  const Gradients gradients = tape.Backward(Sum(x * (Detach(x) + paused + old)));
  EXPECT_TRUE(Holds(gradients[x], {9}));
  EXPECT_ERROR(gradients[old], "watched by this tape");
}

TEST(Tape, ItsTensorsThrowOnAnotherThread) {
  Tape tape;
  const Tensor x = tape.Watch(Tensor::Zeros({1, 1}).WithLoD(LoD::FromLengths({{1}})));
  const Lstm lstm(Parameters(), 1, 1, {.bidirectional = true});
  std::jthread([&] {
    EXPECT_ERROR(Tanh(x), "Tanh", "another thread");
    EXPECT_ERROR(lstm(x), "another thread");
    EXPECT_ERROR(tape.Backward(x), "another thread");
    EXPECT_TRUE(Holds(Tanh(Detach(x)), {0}));
    const Tape own;
    EXPECT_ERROR(Tanh(x), "another thread");
  });
}

TEST(Tape, AMillionStepsFitASmallStack) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{512} * 1024);
  const auto run = [](void*) -> void* {
    Tape tape;
    const Tensor x = tape.Watch(Tensor::Full({}, 1, DType::kFloat64));
    Tensor y = x;
    for (int i = 0; i < 1'000'000; ++i) y = y + y * 0.000001;
    EXPECT_TRUE(Holds(tape.Backward(y)[x], {std::pow(1.000001, 1e6)}, 1e-9));
    return nullptr;
  };
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Tape, TheGradientIsThatOfTheForwardThatRan) {
  const Parameter w("w", Floats({3}));
  const Parameter frozen("frozen", Floats({5}));
  frozen.SetFrozen(true);
  Tape tape;
  const Tensor loss = Sum(w * w * frozen);
  internal::ParameterWriter(w).data<float>()[0] = 100;
  const Gradients gradients = tape.Backward(loss);
  EXPECT_TRUE(Holds(gradients[w], {30}));
  EXPECT_EQ(gradients.Find(frozen), nullptr);
}

TEST(Tape, TheTermsOfALargeSumKeepTheirOwnGradients) {
  const Tensor seed = RandomTensor({100, 50}, 1);
  Tape tape;
  const Tensor a = tape.Watch(RandomTensor({100, 50}, 2));
  const Tensor b = tape.Watch(RandomTensor({1, 100, 50}, 3));
  const Tensor c = tape.Watch(RandomTensor({100, 50}, 4));
  const Tensor twice = 2 * a;
  const Tensor sum = (c + c) + twice + seed + a + b;
  const Gradients gradients = tape.Backward(sum, Unsqueeze(seed, 0));
  EXPECT_TRUE(Near(gradients[a], 3 * seed));
  EXPECT_TRUE(testing::SameBits(gradients[b], Unsqueeze(RandomTensor({100, 50}, 1), 0)));
  EXPECT_TRUE(testing::SameBits(gradients[c], 2 * seed));
}

TEST(Gradients, StayByRowThroughSumsScalingAndClipping) {
  const Parameter table("table", Tensor::Zeros({1000, 1}));
  const auto of = [&](absl::Span<const int64_t> ids, bool dense_too = false) {
    Tape tape;
    const Tensor loss = Sum(Lookup(table, Tensor::From<int64_t>(ids)));
    return tape.Backward(dense_too ? loss + Sum(table) : loss);
  };
  const Gradients first = of({7, 7, 2});
  Gradients sum = (first + of({7, 900, 900, 900, 900})) * 2;
  EXPECT_TRUE(Holds(sum.Find(table)->rows, {2, 7, 900}));
  EXPECT_TRUE(Holds(sum.Find(table)->values, {2, 6, 8}));
  EXPECT_TRUE(Holds(first.Find(table)->values, {1, 2}));
  EXPECT_DOUBLE_EQ(sum.ClipNorm(1), std::sqrt(104.0));
  EXPECT_NEAR(sum.Norm(), 1, 1e-6);
  EXPECT_TRUE(sum.Find(table)->sparse());
  EXPECT_TRUE(Holds(Slice((first + of({2}, true))[table], 1, 4, 0), {1, 3, 1}));
  EXPECT_ERROR(sum.Set(table, {Tensor::Zeros({2, 1}), Tensor::From<int64_t>({5, 5})}), "distinct");
}

TEST(Gradients, ALongSumOfRowsHasTheSameBitsWheneverItIsRead) {
  const Parameter table("table", Tensor::Zeros({500, 3}));
  Gradients unread;
  Gradients scaled;
  Gradients copy;
  Tensor expected = table;
  Tensor copied;
  for (int64_t i = 0; i < 200; ++i) {
    Gradients term;
    term.Set(table, {RandomTensor({2, 3}, i), Tensor::From<int64_t>({i % 7, 7 + i * 31 % 400})});
    unread += term;
    (scaled += term) *= 1;
    expected = expected + term[table];
    if (i != 150) continue;
    copy = unread;
    copied = expected;
  }
  std::jthread other([&] { EXPECT_TRUE(testing::SameBits(unread[table], expected)); });
  EXPECT_EQ(unread.Norm(), scaled.Norm());
  other.join();
  EXPECT_TRUE(testing::SameBits(scaled[table], expected));
  EXPECT_TRUE(testing::SameBits(copy[table], copied));
  EXPECT_TRUE(testing::SameBits((unread += unread)[table], expected * 2));
  EXPECT_EQ(unread.Find(table)->rows.size(), 207);
}

TEST(Fork, HasTrueGradientsAndDrawsTheSameOnAnyThreadCount) {
  const auto model = [](const std::vector<Tensor>& t) {
    const auto branch = [&] {
      const auto inner = Fork({[&] { return std::vector{Dropout(t[0] * t[1], 0.5), t[0]}; }});
      return std::vector{Tanh(inner[0][0]) + inner[0][1]};
    };
    const auto both = Fork({branch, branch, [&] { return std::vector{Sigmoid(t[1])}; }});
    return both[0][0] * both[1][0];
  };
  const std::vector<Tensor> t = {RandomTensor({9}, 1, DType::kFloat64),
                                 RandomTensor({9}, 2, DType::kFloat64)};
  EXPECT_TRUE(CheckGradient(model, t));
  EXPECT_TRUE(testing::SameBitsOnAnyThreadCount([&] {
    SetRandomState({});
    Tape tape;
    const Tensor x = tape.Watch(t[0]);
    return std::vector{tape.Backward(Sum(model({x, t[1]})))[x]};
  }));

  Tape tape;
  const Tensor x = tape.Watch(t[0]);
  Tensor leaked;
  Fork({[&] { return std::vector{Tanh(leaked = x * x)}; }});
  EXPECT_ERROR(Sum(leaked), "Fork");
}

// Doubles its operand. Its gradient has the given slope, and may ignore a request to add.
struct Doubling {
  static constexpr OpTraits kTraits = {.name = "a \"b\" \\N &lt;"};
  double slope;
  bool always_writes;

  void Infer(Rule& rule) const { rule.Elementwise(); }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    *k.out()[0] = 2 * *k.in(0)[0];
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (always_writes) *k.din(0)[0] = 0;
    k.din(0).Put(0, 0, static_cast<T>(slope) * *k.dout()[0]);
  }
};

TEST(CheckGradient, CatchesAWrongSlopeAndAnIgnoredRequest) {
  const auto check = [](Doubling op, DType dtype = DType::kFloat64) {
    return CheckGradient([&](const std::vector<Tensor>& t) { return Apply(op, t); },
                         {Tensor::Full({1}, 1, dtype)});
  };
  EXPECT_TRUE(check({2, false}));
  EXPECT_THAT(check({2.001, false}).message, HasSubstr("input 0, element 0"));
  EXPECT_THAT(check({2, true}).message, HasSubstr("when added"));
  EXPECT_FALSE(check({std::nan(""), false}));
  EXPECT_ERROR(check({2, false}, DType::kFloat32), "CheckGradient", "float64");
}

TEST(Tape, FindsTheFirstOpThatIsNotFinite) {
  const auto train = [](const Tensor& values) {
    Tape tape({.check_finite = true});
    tape.Backward(Sum(Tanh(Sqrt(tape.Watch(values)))));
  };
  EXPECT_ERROR(train(Ragged<float>({{1}, {}, {1, -1}})), "Sqrt", "NaN", "forward",
               "sequence 2, time step 1");
  EXPECT_ERROR(train(Ragged<float>({{1}, {0, 1}})), "Sqrt", "backward", "sequence 1, time step 0");
  EXPECT_ERROR(train(Floats({1, std::nanf("")})), "row 1", "operand 0 was not finite already");
  const Tape tape({.check_finite = true});
  EXPECT_TRUE(Holds(Softmax(Floats({0, -INFINITY}) + 1), {1, 0}));
}

TEST(Tape, ExplainsAndProfilesItself) {
  const Profile profile;
  Tape tape;
  const Tensor loss = Sum(Apply(Doubling{2, false}, {tape.Watch(Floats({1})) * 3}));
  EXPECT_THAT(tape.Explain().Text(), HasSubstr("%1 = Multiply(%0, constant)  float32 [1]"));
  EXPECT_THAT(tape.Explain().Graphviz(), HasSubstr(R"(label="a \"b\" \\N &amp;lt;\n)"));
  tape.Backward(loss);
  ASSERT_EQ(profile.rows().size(), 3);
  for (const Profile::Row& row : profile.rows())
    EXPECT_EQ(row.forward_calls + row.backward_calls, 2) << row.op;
  EXPECT_THAT(internal::Text(profile), HasSubstr("Multiply"));
  EXPECT_ERROR(Profile(), "another profile");
}

}  // namespace
}  // namespace lode
