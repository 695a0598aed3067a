#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::RandomTensor;
using testing::SameBits;

class Streams : public ::testing::Test {
 protected:
  Tensor Head(const Tensor& h) const { return Softmax(out_(LayerNorm(h))); }
  void Cell(Step& step, const Tensor& frame) const {
    step.Output(Head(gru_(step, lstm_(step, frame))));
  }

  const Parameters parameters_;
  // Wide enough for a product of one row to be worth threads.
  const Lstm lstm_{parameters_ / "lstm", 5, 420, {.layers = 2}};
  const Gru gru_{parameters_ / "gru", 420, 19};
  const Linear out_{parameters_ / "out", 19, 3};
  const Tensor x_ = RandomTensor({12, 5}, 1).WithLoD(LoD::FromLengths({{7, 5}}));
};

TEST_F(Streams, GiveTheBitsOfTheWholeSequenceAndNeverAllocate) {
  Stream stream({5}, [&](Step& step, const Tensor& frame) { Cell(step, frame); });
  std::vector<float> outputs;
  outputs.reserve(36);
  const absl::Span<const float> frames = x_.data<float>();
  EXPECT_FALSE(testing::Allocates([&] {
    for (size_t t = 0; t < 12; ++t) {
      if (t == 7) stream.Reset();
      stream.Push(frames.subspan(5 * t, 5));
      for (const float value : stream.output<float>()) outputs.push_back(value);
    }
  }));

  const Tensor streamed = Tensor::From<float>(outputs, {12, 3});
  EXPECT_TRUE(testing::Allocates([&] { lstm_(x_); }));
  EXPECT_TRUE(SameBits(
      streamed, DynamicRnn(x_.lod(), [&](Step& step) { Cell(step, step.Input(x_)); }).outputs[0]));
  EXPECT_TRUE(SameBits(streamed, Head(gru_(lstm_(x_).output).output)));
}

TEST_F(Streams, TakeIdsAndKeepTheWeightsTheyWereMadeWith) {
  const Parameter table("table", Tensor::From<float>({1, 10}, {2, 1}));
  Stream stream(
      {},
      [&](Step& step, const Tensor& id) {
        const StepMemory sum = step.Memory(Tensor::Full({1, 1}, 100));
        step.Output(sum.previous());
        sum.Update(sum.previous() + Lookup(table, id) * step.Static(Tensor::Full({1, 1}, 2)));
      },
      {.dtype = DType::kInt64});
  table.Assign(Tensor::Zeros({2, 1}));
  for (const int64_t id : {1, 0, 0}) stream.Push<int64_t>({id});
  EXPECT_EQ(stream.output<float>()[0], 122);
  EXPECT_ERROR(stream.Push<int64_t>({2}), "Lookup", "index 2");
  EXPECT_ERROR(stream.Push<float>({1}), "Stream", "int64", "float32");
  EXPECT_ERROR(stream.output<float>(1), "no output 1");
}

TEST_F(Streams, RefuseWhatWouldAllocate) {
  const auto attend = [](Step& step, const Tensor& frame) {
    const Tensor keys = step.StaticSequence(Ragged<float>({{1, 2}}));
    step.Output(SequencePool(keys * SequenceExpandAs(frame, keys), Pool::kSum));
  };
  EXPECT_ERROR(Stream({}, attend), "Stream", "not row-wise", "DynamicRnn");
}

TEST_F(Streams, StateCarriesAcrossCallsAndTapes) {
  const auto part = [&](int64_t begin, int64_t end) {
    return Slice(x_, begin, end, 0).WithLoD(LoD::FromLengths({{end - begin}}));
  };
  RecurrentState state;
  std::vector<Tensor> outputs;
  for (int64_t begin = 0; begin < 12; begin += 4) {
    Tape tape;
    const RecurrentResult result = lstm_(part(begin, begin + 4), state);
    EXPECT_GT(tape.Backward(Sum(result.output)).Norm(), 0);
    state = result.state;
    outputs.push_back(result.output);
  }
  EXPECT_TRUE(SameBits(Concat(outputs, 0), lstm_(part(0, 12)).output));
}

}  // namespace
}  // namespace lode
