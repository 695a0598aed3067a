// Real-time streams run row-wise kernels, which therefore must not allocate.
#include <set>

#include "lode/lode.h"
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

TEST(RowwiseKernels, AllocateOnlyWhereTheManualSays) {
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
  EXPECT_EQ(allocating, (std::set<std::string>{"BatchMatMul", "MultiplyMiddle", "MultiplyPlane"}));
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

TEST(MatrixLayers, ConvolveAFrameWithoutAllocating) {
  const internal::ShortConvolution conv(Parameters(), 40, 31, /*bias=*/true);
  EXPECT_FALSE(
      StreamAllocates({40}, [&](Step& step, const Tensor& x) { step.Output(conv(step, x, {})); }));
}

}  // namespace
}  // namespace lode::testing
