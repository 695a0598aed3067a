// Real-time streams run row-wise kernels, which therefore must not allocate.
#include <functional>
#include <set>
#include <utility>

#include "gmock/gmock.h"
#include "lode/lode.h"
#include "lode/ops/sequence/reshape.h"
#include "tests/allocations.h"
#include "tests/ops/cases.h"

namespace lode::testing {
namespace {

bool StreamAllocates(const Shape& frame,
                     const std::function<void(Step&, const Tensor&)>& function) {
  Stream stream(frame, function);
  const std::vector<float> values(frame.elements());
  return Allocates([&] { stream.Push<float>(values); });
}

TEST(RowwiseKernels, DoNotAllocate) {
  const Workload workload(Workload::kSmall, DType::kFloat32);
  std::set<std::string> allocating;
  for (const Case& c : Cases()) {
    const auto function = [&](Step& step, const Tensor& frame) {
      // Adding the frame keeps the op from being run once, ahead of time.
      std::vector<Tensor> operands;
      for (const auto& [tensor, role] : workload.Operands(c)) {
        operands.push_back(tensor);
        if (role == Workload::kShared) continue;
        std::vector<int64_t> shape(tensor.rank(), 1);
        shape[0] = -1;
        operands.back() =
            step.Static(Slice(tensor, 0, 1, 0)) + Cast(Reshape(frame, shape), tensor.dtype());
      }
      step.Output(c.function(operands));
    };
    if (c.scope == Case::kRow && StreamAllocates({1}, function)) allocating.insert(c.name);
  }
  EXPECT_EQ(allocating, std::set<std::string>());
  EXPECT_TRUE(Allocates([] { Tensor::Zeros({1000}); }));
}

// The case, with each operand that has rows as a sequence of `length` within the frame.
void WithinAFrame(const Case& c, const Workload& workload, int64_t length, Step& step,
                  const Tensor& frame) {
  std::vector<Tensor> operands;
  for (const auto& [tensor, role] : workload.Operands(c)) {
    operands.push_back(tensor);
    if (role == Workload::kShared) continue;
    const bool has_rows = role == Workload::kRows;
    const Tensor row =
        has_rows ? Unsqueeze(Slice(tensor, 0, length, 0), 0) : Slice(tensor, 0, 1, 0);
    Tensor zero = Cast(frame, tensor.dtype());
    while (zero.rank() < row.rank()) zero = Unsqueeze(zero, 1);
    operands.back() = step.Static(row) + zero;
    if (has_rows) operands.back() = internal::RowsAsSequences(operands.back());
  }
  Tensor y = c.function(operands);
  while (y.lod().levels() > 0) y = SequencePool(Cast(y, DType::kFloat32), Pool::kSum);
  step.Output(y);
}

TEST(SequenceKernels, DoNotAllocateWithinARowOrAreRefused) {
  for (const auto& [size, length] : {std::pair(Workload::kSmall, 5), {Workload::kLarge, 300}}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Workload workload(size, dtype);
      std::set<std::string> allocating;
      int streamed = 0;
      for (const std::vector<Case>* cases : {&Cases(), &OtherCases()}) {
        for (const Case& c : *cases) {
          if (c.scope != Case::kSequence) continue;
          try {
            const auto function = std::bind_front(WithinAFrame, c, workload, length);
            if (StreamAllocates({}, function)) allocating.insert(c.name);
            ++streamed;
          } catch (const Error& error) {
            EXPECT_THAT(error.what(), ::testing::ContainsRegex("cannot stream|axis 0")) << c.name;
          }
        }
      }
      EXPECT_EQ(allocating, std::set<std::string>());
      EXPECT_GT(streamed, 50);
    }
  }
}

TEST(RowwiseKernels, DoNotAllocateForLongAxes) {
  const auto along_each_axis = [](Step& step, const Tensor& x) {
    for (int axis = 1; axis < x.rank(); ++axis) {
      for (const Tensor& result :
           {Mean(x, axis), Max(x, axis), Argmin(x, axis), LogSumExp(x, axis), Softmax(x, axis),
            CumulativeSum(x, axis), EuclideanNorm(x, axis), UnitNormalize(x, axis), LayerNorm(x),
            TopK(x, std::min<int64_t>(x.dim(axis), 2000), {.axis = axis}).values}) {
        step.Output(result);
      }
    }
  };
  for (const Shape& frame : {Shape{100'000}, Shape{20'000, 5}, Shape{130, 700}})
    EXPECT_FALSE(StreamAllocates(frame, along_each_axis)) << frame;
}

TEST(RowwiseKernels, DoNotAllocateForBroadcastsOrLargeProducts) {
  EXPECT_FALSE(StreamAllocates({16}, [](Step& step, const Tensor& x) {
    step.Output(Reshape(x, {-1, 4, 4}) * Reshape(Slice(x, 0, 4), {-1, 1, 4}));
  }));
  EXPECT_FALSE(StreamAllocates({2, 120, 150}, [](Step& step, const Tensor& x) {
    step.Output(MatMul(x, Transpose(x)));
    step.Output(MatMul(x, Tensor::Zeros({150, 2000})));
    step.Output(MatMul(Reshape(x, {-1, 600, 1, 60}), Tensor::Zeros({600, 60, 2})));
    step.Output(MatMul(Reshape(x, {-1, 36'000}), Tensor::Zeros({36'000, 3})));
    const Tensor many = Reshape(x, {-1, 2, 2, 2, 2, 2, 3, 3, 125});
    step.Output(Pow(many, 3) * Mean(many, 4, {.keep_axis = true}));
  }));
}

TEST(MatrixLayers, TakeAFrameWithoutAllocating) {
  const Mamba mamba(Parameters(), 40);
  const GatedDeltaNet delta(Parameters(), 40, 2, 16);
  EXPECT_FALSE(StreamAllocates(
      {40}, [&](Step& step, const Tensor& x) { step.Output(delta(step, mamba(step, x))); }));
}

}  // namespace
}  // namespace lode::testing
