#include "lode/graph/run/script.h"

#include <utility>

#include "lode/ops/kernel/product.h"
#include "lode/ops/matmul.h"
#include "lode/ops/simd/formula.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal {
namespace {

using simd::Line;

// Beyond these a kernel's own blocking and threads matter more than the way to it.
constexpr int64_t kMostCols = 1024;
constexpr int64_t kMostWeights = int64_t{128} * 1024;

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
  if ((size(0) != line.cols && size(0) != 1) || (size(1) != line.cols && size(1) != 1)) return;
  if (size(0) != line.cols) line.way_a = Line::kSplat;
  if (size(1) != line.cols) line.way_b = Line::kSplat;
  line.binary = binary;
  line.b = &own[1].data;
  line.code = Line::kZip;
}

// A step takes as long as its chain from one state to the next, and each trip through memory adds
// to that. So a line reads a memory from its state array, and the last result from registers.
void Shorten(const Program& program, absl::Span<const Operand> operands, std::vector<Line>& lines) {
  const Routine& routine = program.forward;
  const auto same = [](const Ref& a, const Ref& b) {
    return a.slab == b.slab && a.column == b.column && a.cols == b.cols;
  };
  absl::InlinedVector<int, 4> copies;  // The first refs of the copies out of state arrays.
  const Ref* held = nullptr;
  for (size_t i = 0; i < lines.size(); ++i) {
    Line& line = lines[i];
    const int first = routine.instructions[i].first_ref;
    const bool elementwise = line.code != Line::kOther && line.code != Line::kProduct;
    const auto shorten = [&](int ref, void* const*& place, Line::Way& way) {
      if (elementwise && way == Line::kLoad && held != nullptr && same(*held, routine.refs[ref]))
        way = Line::kHeld;
      // The states change only in the copies that end the routine.
      for (const int copy : copies) {
        if (line.code != Line::kCopy && same(routine.refs[copy], routine.refs[ref]))
          place = &operands[copy + 1].data;
      }
    };
    shorten(line.code == Line::kCopy ? first + 1 : first, line.a, line.way_a);
    if (line.code == Line::kZip) shorten(first + 1, line.b, line.way_b);
    if (line.code == Line::kCopy &&
        program.slabs[routine.refs[first + 1].slab].extent == Extent::kStates)
      copies.push_back(first);
    const int last = line.code == Line::kCopy ? 0 : routine.instructions[i].ref_count - 1;
    held = elementwise ? &routine.refs[first + last] : nullptr;
  }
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
    if (own.back().type->dtype != DType::kFloat32 || line.cols == 0 || line.cols > kMostCols)
      continue;
    // With wide values, memories are updated in place; see `Overlay`.
    if (instruction.code == Instruction::kCopy && program.wide_bytes == 0) {
      std::swap(line.a, line.out);
      line.code = Line::kCopy;
    }
    if (instruction.code != Instruction::kForward) continue;
    const Node& node = plan.graph.nodes[instruction.subject];
    if (const ProductForm* form = AsProduct(node.op)) {
      DescribeProduct(*form, own, line, panels);
      continue;
    }
    if (node.op.def().formula == nullptr) continue;
    simd::Formula formula;
    node.op.def().formula(node.op.attributes(), formula);
    if (formula.code <= simd::Formula::kDivide) {
      DescribeZip(static_cast<simd::Binary>(formula.code), node, plan, own, line);
    } else if (formula.code == simd::Formula::kMap) {
      line.unary = formula.unary;
      line.parameter = formula.parameter;
      line.code = Line::kMap;
    }
  }
  Shorten(program, operands, lines);
}

}  // namespace lode::internal
