// Every op of the tables of cases, under `Jvp` and `Grad`.
#include <set>

#include "lode/graph/grad/calls.h"
#include "lode/lode.h"
#include "tests/ops/cases.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using Names = std::set<std::string>;

// The ops that pass a gradient and have no forward-mode rule. docs/derivatives.md names them.
const Names kWithoutRule = {"CrfLoss", "CtcLoss", "TransducerLoss", "WithGradient"};

bool IsFloat(const Tensor& x) { return x.dtype() != DType::kInt64; }

// A case as a function of its float operands alone.
struct OfFloats {
  OfFloats(const Case& own, const Workload& workload, bool rows_only = false)
      : c(own), operands(workload.Tensors(own)) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool shared = workload.Operands(own)[i].role == Workload::kShared;
      if (IsFloat(operands[i]) && !(rows_only && shared)) places.push_back(i);
    }
  }
  Tensors Pick(const Tensors& all) const {
    Tensors picked(places.size());
    std::ranges::transform(places, picked.begin(), [&](size_t i) { return all[i]; });
    return picked;
  }
  Tensor Call(Tensors all, absl::Span<const Tensor> floats) const {
    for (size_t i = 0; i < places.size(); ++i) all[places[i]] = floats[i];
    return c.function(all);
  }
  bool differentiable() const { return !places.empty() && IsFloat(c.function(operands)); }

  const Case& c;
  Tensors operands;
  std::vector<size_t> places;
};

void AddNames(const internal::Graph& graph, Names& names) {
  for (const internal::Node& node : graph.nodes) {
    names.emplace(node.op.name());
    for (const auto& [name, field] : node.op.Save()) {
      const auto* inner = std::get_if<std::shared_ptr<const internal::Graph>>(&field);
      if (inner != nullptr) AddNames(**inner, names);
    }
  }
}

// The ops that lie between a case's floats and its result, in training.
Names OpsOf(const OfFloats& f) {
  const Tape tape;
  const auto code = [&](auto floats) { return internal::Tensors{f.Call(f.operands, floats)}; };
  Names names;
  AddNames(internal::TraceCalls(code, f.Pick(f.operands)).graph, names);
  return names;
}

// The case with each float moved along one fixed direction, by an amount that is a variable. Its
// derivatives are those of the case along these directions, and take few finite differences.
GradientCheck CheckAlongDirections(const OfFloats& f) {
  const Tensors floats = f.Pick(f.operands);
  const auto moved = [&](const Tensors& amounts) {
    Tensors all = floats;
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = all[i] + amounts[i] * RandomTensor(all[i].shape(), i, DType::kFloat64);
    return f.Call(f.operands, all);
  };
  const double step = f.c.name == "Cast" ? 1 : 1e-7;  // That one rounds to float32.
  return CheckGradient(
      moved, Tensors(floats.size(), Tensor::Zeros({}, DType::kFloat64)),
      {.step = step, .tolerance = 2e-5, .tangents = true, .second_derivatives = true});
}

// Ops that no check runs, to show that the walk below can fail.
struct Untried {
  static constexpr OpTraits kTraits = {.name = "Untried", .linear = true};
  void Infer(Rule& /*rule*/) const {}
  Tensor Expand(absl::Span<const Tensor> inputs) const { return inputs[0]; }
};
struct Ruleless : Untried {
  static constexpr OpTraits kTraits = {.name = "Ruleless"};
};

TEST(Registry, EveryOpHasACheckedForwardModeRuleOrIsListed) {
  RegisterOp<Untried>();
  RegisterOp<Ruleless>();
  const Workload workload(Workload::kSmall, DType::kFloat64);
  const Names decoders = {"CrfMarginals", "CrfNBest", "CtcBeamSearch"};  // They take no gradient.
  Names checked;
  for (const std::vector<Case>* cases : {&Cases(), &OtherCases()}) {
    for (const Case& c : *cases) {
      const OfFloats f(c, workload);
      if (!f.differentiable() || decoders.contains(c.name)) continue;
      if (kWithoutRule.contains(c.name)) {
        EXPECT_ERROR(CheckAlongDirections(f), c.name, "no forward-mode rule");
        continue;
      }
      GradientCheck check;
      EXPECT_NO_THROW(check = CheckAlongDirections(f)) << c.name;
      EXPECT_TRUE(check) << c.name << ": " << check.message;
      checked.merge(OpsOf(f));
    }
  }

  Names lacking;
  Names unchecked;
  for (const OpInfo& op : RegisteredOps()) {
    const std::string name(op.name);
    // Only an executor has these, and it is given `Grad` again to find a tangent.
    if (name.ends_with("Pullback")) continue;
    if (op.lacks_tangent) {
      lacking.insert(name);
      continue;
    }
    const internal::Op loaded = internal::Op::Load(name, {});
    const internal::OpDef& def = loaded.def();
    const bool has_rule = def.traits.linear || def.tangent != nullptr || def.dual != nullptr;
    if (has_rule && !checked.contains(name)) unchecked.insert(name);
  }
  const std::string manual = *ReadFile("docs/derivatives.md");
  for (const std::string& name : kWithoutRule) {
    EXPECT_EQ(lacking.erase(name), 1) << name;
    EXPECT_NE(manual.find('`' + name + '`'), std::string::npos) << name;
  }
  EXPECT_EQ(lacking, Names{"Ruleless"}) << "give each op but that one a Tangent";
  EXPECT_EQ(unchecked, Names{"Untried"}) << "add a case for each op but that one";
}

// The gradients of a weighted case by its rows, put together. `all` are its operands, then the
// weights.
Tensor GradientByRows(const OfFloats& f, const Tensors& all) {
  const Tensors operands(all.begin(), all.end() - 1);
  // The square has each variable's gradient added to another.
  const auto weighted = [&](const Tensors& x) {
    return f.Call(operands, x) * all.back() + f.Call(operands, x);
  };
  Tensors parts = Grad(weighted, f.Pick(operands));
  for (Tensor& part : parts) part = Reshape(part, {-1, internal::ShapeOf(part).cols()});
  return Concat(parts);
}

// As a stream needs: the same kernels in the same order.
TEST(Catalogue, GradInAStepIsRowwiseWithTheBitsAndGradientsOfGradOutside) {
  const Workload workload(Workload::kSmall, DType::kFloat32);
  for (const Case& c : Cases()) {
    const OfFloats f(c, workload, /*rows_only=*/true);
    if (c.scope != Case::kRow || !f.differentiable()) continue;
    SCOPED_TRACE(c.name);
    Tensors tensors = f.operands;
    tensors.push_back(Sin(c.function(tensors)));
    const Tensors expected =
        ValueAndGradients([&](const Tensors& all) { return GradientByRows(f, all); }, tensors);
    for (const Executor executor : {Executor::kStepwise, Executor::kPlanned}) {
      const auto in_steps = [&](const Tensors& given) {
        const auto function = [&](Step& step) {
          Tensors all = given;
          for (Tensor& x : all) x = x.lod().levels() > 0 ? step.Input(x) : x;
          step.Output(GradientByRows(f, all));
        };
        const RnnOptions options = {.executor = executor};
        // The sequences within a row are not row-wise to the planner.
        EXPECT_EQ(
            Explain(workload.lod(), function, options).Text().find("Grad") != std::string::npos,
            c.name == "WithinRows");
        return DynamicRnn(workload.lod(), function, options).outputs[0];
      };
      const Tensors actual = ValueAndGradients(in_steps, tensors);
      if (executor == Executor::kStepwise) {
        EXPECT_TRUE(SameBits(actual[0], expected[0]));
      }
      for (size_t i = 0; i < actual.size(); ++i)
        EXPECT_TRUE(Near(actual[i], expected[i], 2e-3)) << i;
    }
  }
}

TEST(Catalogue, JvpCompilesAndRunsInAStep) {
  const Workload workload(Workload::kSmall, DType::kFloat32);
  for (const Case& c : Cases()) {
    const OfFloats f(c, workload);
    if (c.scope == Case::kBatch || !f.differentiable()) continue;
    SCOPED_TRACE(c.name);
    const auto tangent = [&](const Tensors& all) {
      Tensors directions = f.Pick(all);
      for (Tensor& direction : directions) direction = Cos(direction);
      return Jvp([&](const Tensors& x) { return f.Call(all, x); }, f.Pick(all), directions).tangent;
    };
    const Tensor expected = tangent(f.operands);
    const LoD outer = c.scope == Case::kRow ? LoD() : LoD::FromLengths({{1, 0, 4}});
    const auto function = [&](Step& step) {
      Tensors all = f.operands;
      for (size_t i = 0; i < all.size(); ++i) {
        if (workload.Operands(c)[i].role == Workload::kShared) continue;
        all[i] = step.Input(all[i].WithLoD(outer.Nest(all[i].lod())));
      }
      step.Output(tangent(all));
    };
    EXPECT_NO_THROW({
      const Tensor y = DynamicRnn(outer.Nest(workload.lod()), function, {.level = 0}).outputs[0];
      EXPECT_TRUE(Near(y.WithLoD(y.lod().Inner(outer.levels())), expected, 1e-4));
    });
    // The shared operands stay constants, since a case may read their sizes.
    const auto model = [&](Tensors all) {
      for (size_t i = 0; i < all.size(); ++i) {
        if (workload.Operands(c)[i].role == Workload::kShared) all[i] = f.operands[i];
      }
      return tangent(all);
    };
    EXPECT_NO_THROW(EXPECT_TRUE(
        SameBits(Compile(Parameters(), model, f.operands).Call(f.operands)[0], expected)));
  }
}

}  // namespace
}  // namespace lode::testing
