#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

TEST(CustomOp, HasTrueGradientsAndIsPlannedLikeABuiltInOp) {
  const std::string out = Output("examples/custom_op");
  EXPECT_NE(out.find("in a cell: the gradient is right"), std::string::npos) << out;
  const size_t hoisted = out.find("Softsign");
  EXPECT_GT(hoisted, out.find("before the loop")) << out;
  EXPECT_LT(hoisted, out.find("in the loop")) << out;
  EXPECT_NE(out.find("on the tile", out.rfind("Softsign")), std::string::npos) << out;
}

}  // namespace
}  // namespace lode::testing
