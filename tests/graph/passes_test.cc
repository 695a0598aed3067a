// Each pass over a model or a routine, with the graph before and after.
#include <gmock/gmock.h>

#include "lode/graph/compiled.h"
#include "lode/graph/plan/open.h"
#include "lode/graph/plan/regions.h"
#include "lode/lode.h"
#include "lode/rnn/stream/live_plan.h"
#include "tests/testing.h"

namespace lode::internal {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

std::string OpsIn(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    const auto* region = node.op.As<RegionOp>();
    text += Text(text.empty() ? "" : " ", node.op.name(),
                 region ? '(' + OpsIn(region->calls) + ')' : "");
  }
  return text;
}

// A chain shows its links; each has a * for every operand or result that lies in memory.
std::string CallsIn(const Graph& graph, const Routine& routine) {
  std::string text;
  for (const Instruction& call : routine.instructions) {
    text += text.empty() ? "" : " ";
    if (call.code != Instruction::kChain) {
      text += call.code <= Instruction::kBackward || call.code == Instruction::kHosted
                  ? graph.nodes[call.subject].op.name()
                  : "copy";
      continue;
    }
    text += "Chain(";
    for (const simd::Link& link : routine.chains[call.form].links) {
      text += "+-x/apbe=nfg"[link.formula.code];
      for (const simd::Port& port : {link.a, link.b, link.out})
        text += port.way >= simd::Port::kRows ? "*" : "";
      text += ' ';
    }
    text.back() = ')';
  }
  return text;
}

class ModelPasses : public ::testing::Test {
 protected:
  Model Traced(const Layer& layer) const {
    return Compiled::Of(Compile(p_, layer, x_), "test").inference->model();
  }
  std::shared_ptr<const Executable> OneRegion(const Layer& layer) const {
    return FindRegions(Traced(layer).graph).nodes.at(0).op.As<RegionOp>()->tiled;
  }
  Tensor Gate(const Tensor& x) const {
    const std::vector<Tensor> half = Split(x, 2);
    const Tensor value = Tanh(half[0]);
    return value * Sigmoid(half[1]);
  }

  const Parameters p_;
  const Tensor x_ = testing::RandomTensor({5, 4}, 1).WithLoD(LoD::FromLengths({{2, 3}}));
  const Linear mix_{p_ / "mix", 4, 4};
  const Linear wide_{p_ / "wide", 4, 8};
  const Convolution past_{p_ / "past", 4, 8, 3, {.causal = true}};
  const Convolution ahead_{p_ / "ahead", 4, 4, 3};
  const Gru gru_{p_ / "gru", 4, 4};
};

TEST_F(ModelPasses, OpenGivesTheKernelsOfComposedOps) {
  const Model model = Traced([](const Tensor& x) { return Mean(MseLoss(Tanh(x), x)); });
  EXPECT_EQ(OpsIn(model.graph), "Tanh MseLoss Mean");
  const Graph opened = Open(model, false).graph;
  EXPECT_EQ(OpsIn(opened), "Tanh Subtract Multiply Mean Mean");
  EXPECT_TRUE(opened.nodes[3].rowwise);
  EXPECT_FALSE(opened.nodes[4].rowwise);
}

TEST_F(ModelPasses, RegionsStartAtEachConvolution) {
  const Graph graph = Traced([&](Tensor x) {
                        for (int i = 0; i < 2; ++i) x = x + mix_(Gate(past_(x)));
                        return Mean(x);
                      }).graph;
  const std::string layer = "SequenceConv Slice Slice Tanh Sigmoid Multiply Affine Add";
  EXPECT_EQ(OpsIn(graph), Text(layer, ' ', layer, " Mean"));
  EXPECT_EQ(OpsIn(FindRegions(graph)), Text("Region(", layer, ") Region(", layer, ") Mean"));
}

TEST_F(ModelPasses, RegionsLeaveOutLargeWeightsAndGrowPastOtherWork) {
  const Linear large(p_ / "large", 4, 100'000);
  const Graph graph = Traced([&](const Tensor& x) {
                        const Tensor first = Tanh(x);
                        const Tensor scale = Exp(mix_.bias());
                        return Relu(large(first * scale)) * 2;
                      }).graph;
  EXPECT_EQ(OpsIn(graph), "Tanh Exp Multiply Affine Relu Multiply");
  EXPECT_EQ(OpsIn(FindRegions(graph)), "Exp Region(Tanh Multiply) Affine Region(Relu Multiply)");
}

TEST_F(ModelPasses, PairTakesOnlyIndependentRecurrences) {
  const Graph apart =
      Traced([&](const Tensor& x) { return gru_(x).output + gru_(Tanh(x)).output; }).graph;
  EXPECT_THAT(OpsIn(apart), ::testing::ContainsRegex("DynamicRnn.*DynamicRnn Add"));
  EXPECT_EQ(OpsIn(PairRecurrences(apart)), "Tanh SideBySide Add");
  const Graph stacked = Traced([&](const Tensor& x) { return gru_(gru_(x).output).output; }).graph;
  EXPECT_EQ(OpsIn(PairRecurrences(stacked)), "DynamicRnn DynamicRnn");
}

TEST_F(ModelPasses, ChainsTouchMemoryOnlyAtTheirEnds) {
  const auto region = OneRegion([&](const Tensor& x) { return x + Gate(wide_(x)); });
  const Program& program = region->Forward();
  EXPECT_EQ(CallsIn(region->graph(), program.calls), "Affine Tanh Sigmoid Multiply Add");
  EXPECT_EQ(CallsIn(region->graph(), program.forward), "Affine Chain(f* f* x +**)");
}

TEST_F(ModelPasses, BuffersOfDeadValuesGoToNewOnes) {
  const auto region = OneRegion([&](Tensor x) {
    for (int i = 0; i < 6; ++i) x = mix_(x);
    return x;
  });
  const Program& program = region->Forward();
  std::set<int> values;
  std::set<int> buffers;
  for (const Ref& ref : program.forward.refs) {
    if (program.slabs[ref.slab].extent != Extent::kTile) continue;
    values.insert(ref.slab);
    buffers.insert(program.forward.hosts[ref.slab]);
  }
  EXPECT_EQ(values.size(), 5);
  EXPECT_EQ(buffers.size(), 2);
}

TEST_F(ModelPasses, ARegionKeepsNoProductOfWhatItKeeps) {
  const auto region = OneRegion([&](const Tensor& x) { return mix_(Gate(wide_(x))); });
  const Program program = CompileForTraining(region->plan());
  const auto is_kept = [&](std::string_view op) {
    const auto node =
        std::ranges::find(region->graph().nodes, op, [](const Node& n) { return n.op.name(); });
    return program.slabs[program.entries[node->outputs[0]].value.slab].extent == Extent::kTokens;
  };
  EXPECT_TRUE(is_kept("Tanh"));
  EXPECT_TRUE(is_kept("Sigmoid"));
  EXPECT_FALSE(is_kept("Multiply"));
  EXPECT_EQ(CallsIn(region->graph(), program.backward), "Multiply");
}

TEST_F(ModelPasses, StateBecomesInputsAndOutputs) {
  const Model model = Traced([&](const Tensor& x) { return gru_(x + ahead_(x)).output; });
  EXPECT_EQ(OpsIn(model.graph), "SequenceConv Add DynamicRnn");
  const Streamed streamed = MakeStateExplicit(model, /*signals=*/1, /*training=*/false, "test");
  const Graph& graph = streamed.runner->model().graph;
  // The second window delays x until the convolution has seen the next frame.
  EXPECT_EQ(OpsIn(graph), "Window Window Add DynamicRnn");
  std::string state;
  for (const Kept& kept : streamed.layout->kept) state += Text(kept.name, ':', kept.rows, ' ');
  EXPECT_EQ(state, "past.0:2 past.1:1 memory.0:1 ");
  EXPECT_EQ(std::ranges::count(graph.values, Value::kInput, &Value::source),
            Streamed::kFirstFurther + 3);
  EXPECT_EQ(graph.outputs.size(), 1 + 3);
}

TEST_F(ModelPasses, ALivePlanHoistsAndKeepsItsStateInPlace) {
  const Model model =
      Traced([&](const Tensor& x) { return Relu(gru_(ahead_(x)).output) * Exp(mix_.bias()); });
  const auto streamed = std::make_shared<Streamed>(
      MakeStateExplicit(model, /*signals=*/1, /*training=*/false, "test"));
  const ModelRunner& runner = *streamed->runner;
  EXPECT_THAT(OpsIn(runner.model().graph), ::testing::HasSubstr("Exp"));
  const LivePlan live =
      PlanLive({streamed, runner.ReadWeights().frame}, /*real_time=*/true, "test");
  EXPECT_EQ(CallsIn(live.executable->graph(), live.executable->Forward().forward),
            "Window Affine DynamicRnn Chain(f* x**)");
  EXPECT_EQ(live.executable->graph().outputs.size(), 1);
}

TEST_F(ModelPasses, ALivePlanMakesWhatHappensWithinRowsRowwise) {
  const Gru across(Parameters(), 2, 2, {.bidirectional = true});
  const Model model = Traced([&](const Tensor& x) {
    return WithinRows(Reshape(x, {-1, x.dim(1) / 2, 2}),
                      [&](const Tensor& bands) { return Tanh(across(bands).output); });
  });
  const auto streamed = std::make_shared<Streamed>(
      MakeStateExplicit(model, /*signals=*/1, /*training=*/false, "test"));
  const LivePlan live =
      PlanLive({streamed, streamed->runner->ReadWeights().frame}, /*real_time=*/true, "test");
  EXPECT_EQ(CallsIn(live.executable->graph(), live.executable->Forward().forward),
            "RowLoop RowLoop EachRow Chain(f**) Delay");
}

}  // namespace
}  // namespace lode::internal
