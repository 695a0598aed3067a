// One table of op calls, which several tests put through different trials.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {

// A call of one op. make_op_fixture.py has PyTorch's twin of each, under the same name.
struct Case {
  // What a row of the result depends on.
  enum Scope { kRow, kSequence, kBatch };

  std::string name;
  Scope scope;
  std::string operands;  // Names in `Workload`, between spaces.
  std::function<Tensor(const std::vector<Tensor>&)> function;
};

// All of them.
const std::vector<Case>& Cases();

// Calls of the remaining ops, which have no twin there. Tests of their own check their values.
const std::vector<Case>& OtherCases();

// Values in (-2, 2) from a formula that the script shares. They are distinct, and exact in float32.
std::vector<double> Formula(int64_t count, int64_t seed);

// The operands of all cases, at one size.
class Workload {
 public:
  // Every size is odd. At `kSmall` no loop is parallel, and at `kLarge` every one is.
  enum Size { kNoSequences, kOnlyEmpties, kSmall, kLarge };
  // What axis 0 of an operand is.
  enum Role { kRows, kSequences, kShared };
  struct Operand {
    Tensor tensor;
    Role role;
  };

  Workload(Size size, DType dtype);

  const LoD& lod() const { return lod_; }
  std::vector<Operand> Operands(const Case& c) const;
  std::vector<Tensor> Tensors(const Case& c) const;

 private:
  LoD lod_;
  std::map<std::string, Operand> operands_;
};

// No case has more elements in its result.
inline constexpr int64_t kLargestResult = 2'500'000;

// The result of `function` and, if it is a float, the gradient of each float operand under the seed
// `Formula(size, 0)`.
std::vector<Tensor> ValueAndGradients(
    const std::function<Tensor(const std::vector<Tensor>&)>& function,
    std::vector<Tensor> operands);

}  // namespace lode::testing
