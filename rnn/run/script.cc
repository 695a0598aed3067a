#include "lode/rnn/run/script.h"

#include <utility>

#include "lode/ops/elementwise/forms.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/matmul.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal {
namespace {

using simd::Line;

// Beyond these a kernel's own blocking and threads matter more than the way to it.
constexpr int64_t kMostCols = 1024;
constexpr int64_t kMostWeights = int64_t{32} * 1024;

// Operands: x, the weights, perhaps a start, and the result.
void DescribeProduct(const ProductForm& form, absl::Span<const Operand> own, Line& line,
                     std::vector<Buffer>& panels) {
  line.depth = own[0].cols;
  const int64_t packed = line.depth * simd::PanelCount(line.cols) * simd::kPanel;
  if (own[0].type->shape.rank() != 2 || packed > kMostWeights) return;
  View<const float> weights = own[1].view<const float>();
  if (form.offset >= 0) {
    const int64_t end = form.offset + line.depth;
    weights = form.transposed ? weights.Cols(form.offset, end) : weights.Rows(form.offset, end);
  }
  Buffer spare;
  line.panels = PanelsOf({weights, form.transposed, own[1].storage}, spare);
  if (spare.data() != nullptr) panels.push_back(std::move(spare));
  line.b = own.size() > 3 ? &own[2].data : nullptr;
  line.code = Line::kProduct;
}

void DescribeZip(simd::Binary binary, const Node& node, const Plan& plan,
                 absl::Span<const Operand> own, Line& line) {
  const auto size = [&](int i) {
    return plan.stages[node.inputs[i]] == Stage::kConstant ? own[i].rows * own[i].cols
                                                           : own[i].cols;
  };
  line.splat_a = size(0) != line.cols;
  line.splat_b = size(1) != line.cols;
  if ((line.splat_a && size(0) != 1) || (line.splat_b && size(1) != 1)) return;
  line.binary = binary;
  line.b = &own[1].data;
  line.code = Line::kZip;
}

}  // namespace

Script::Script(const Plan& plan, const Program& program, absl::Span<const Operand> operands) {
  const std::vector<Instruction>& instructions = program.forward.instructions;
  for (const Instruction& instruction : instructions) {
    if (instruction.code > Instruction::kZero) return;
  }
  lines.reserve(instructions.size());
  for (const Instruction& instruction : instructions) {
    const auto own = operands.subspan(instruction.first_ref, instruction.ref_count);
    Line& line = lines.emplace_back(
        Line{.cols = own.back().cols, .a = &own[0].data, .out = &own.back().data});
    if (own.back().type->dtype != DType::kFloat32 || line.cols > kMostCols) continue;
    if (instruction.code == Instruction::kCopy) {
      std::swap(line.a, line.out);
      line.code = Line::kCopy;
    }
    if (instruction.code != Instruction::kForward) continue;
    const Node& node = plan.graph.nodes[instruction.subject];
    if (const ProductForm* form = AsProduct(node.op)) {
      DescribeProduct(*form, own, line, panels);
    } else if (const std::optional<simd::Binary> binary = AsBinary(node.op)) {
      DescribeZip(*binary, node, plan, own, line);
    } else if (const std::optional<UnaryForm> unary = AsUnary(node.op)) {
      line.unary = unary->function;
      line.parameter = unary->parameter;
      line.code = Line::kMap;
    }
  }
}

}  // namespace lode::internal
