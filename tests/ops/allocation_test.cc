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
  EXPECT_EQ(allocating,
            (std::set<std::string>{"BatchMatMul", "BottomK", "MultiplyMiddle", "MultiplyPlane"}));
  EXPECT_FALSE(
      StreamAllocates({10'000}, [](Step& step, const Tensor& x) { step.Output(Mean(x, 1)); }));
}

}  // namespace
}  // namespace lode::testing
