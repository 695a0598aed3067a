// What a function's file holds beside its graph, the files of earlier releases, and the limit on
// the memory that loading takes.
#include <array>
#include <bit>

#include "absl/strings/str_replace.h"
#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/graph/reloaded.h"

namespace lode::testing {
namespace {

TEST(FunctionFile, HoldsLargeConstantsOnceAsTensors) {
  const Parameters p;
  const Linear layer(p, 300, 2);
  const Tensor x = RandomTensor({2, 300}, 1).WithLoD(LoD::FromLengths({{1, 1}}));
  const auto model = [&](const Tensor& x) {
    // The graphs for inference and for training each get a copy.
    const Tensor keys = RandomTensor({400, 300}, 2).WithLoD(LoD::FromLengths({{150, 250}}));
    return layer(Dropout(Attention(x, keys, keys) * 0.5, 0.1));
  };
  const std::string path = TempPath("constants");
  ASSERT_OK(Compile(p, model, x).Save(path));
  const std::string bytes = *ReadFile(path);
  EXPECT_LT(bytes.size(), 400 * 300 * sizeof(float) + 8000);
  EXPECT_NE(bytes.find(R"("lode.constant.0":{"dtype":"F32","shape":[400,300])"), std::string::npos);
  EXPECT_NE(bytes.find(R"(\"version\":2)"), std::string::npos);

  ASSERT_OK(p.Load(path));
  EXPECT_EQ(LoadTensors(path)->size(), 2U);
  const Function loaded = ParseFunction(bytes).value();
  EXPECT_EQ(loaded.parameters().All().size(), 2U);
  EXPECT_TRUE(SameBits(loaded(x), model(x)));
  ASSERT_OK(loaded.Save(path));
  EXPECT_EQ(ReadFile(path)->size(), bytes.size());
}

TEST(FunctionFile, HoldsConstantsBeyondTheLimitOfAHeader) {
  const Tensor matrix = Tensor::Full({4096, 4096}, 0.25);
  const Tensor x = Tensor::Full({1, 4096}, 1);
  const Function f =
      Reloaded(Compile({}, [&](const Tensor& x) { return Max(MatMul(x, matrix), 1); }, x));
  EXPECT_TRUE(Holds(f(x), {1024}));
}

TEST(FunctionFile, HasNoTensorButTheWeightsIfItsConstantsAreSmall) {
  const Tensor x = Ragged<float>({std::vector<float>(600, 1)});
  ASSERT_OK(Compile({}, [](const Tensor& x) { return LogMel(x); }, x).Save(TempPath("small")));
  const std::string bytes = *ReadFile(TempPath("small"));
  EXPECT_EQ(bytes.find("data_offsets"), std::string::npos);
  EXPECT_NE(bytes.find(R"(\"version\":1)"), std::string::npos);

  const Parameters p;
  p.Add("lode.constant.0", Tensor::Zeros({1}));
  EXPECT_REFUSED(Compile(p, Tanh, x).Save(TempPath("small")), "lode.constant.0", "reserved");
}

TEST(FunctionFile, HoldsTheValuesThatStandInForTheWeights) {
  const Parameters p;
  const Parameters others;
  const Parameter w = p.Add("w", {1}, init::Constant(2));
  const Parameter stranger = others.Add("s", {1}, init::Constant(3));
  const Tensor x = Tensor::Full({1, 1}, 10);
  const Function f = Compile(p, [&](const Tensor& x) { return x * w + stranger; }, x);
  const auto with_stranger = [&] {
    return WithValues([&] { return Reloaded(f)(x); }, others, {{"s", Tensor::Full({1}, 4)}});
  };
  Tensor result;
  EXPECT_LOGS(result = WithValues(with_stranger, p, {{"w", Tensor::Full({1}, 5)}}), "constant");
  EXPECT_TRUE(Holds(result, {54}));

  const auto saves = [&](const Tensor& x) {
    EXPECT_REFUSED(f.Save(TempPath("traced")), "Function::Save", "w has no values");
    return x;
  };
  Compile(p, saves, x);
}

// The op of the file version1_own_op.safetensors, which no small batch suits.
struct FifthRowOp {
  static constexpr OpTraits kTraits = {.name = "FifthRow", .linear = true};
  void Infer(Rule& rule) const { rule.Require(rule.shape(0)[0] == 41, "needs 41 rows"); }
  Tensor Expand(absl::Span<const Tensor> x) const { return Slice(x[0], 4, 5, 0); }
};

// Lode wrote these files, and their results, at commit d8cbd1a. All but the first hold an example.
TEST(FunctionFile, OpensThoseOfVersion1) {
  RegisterOp<FifthRowOp>();
  const std::string folder = "tests/graph/testdata/version1_";
  const TensorMap results = LoadTensors(folder + "results.safetensors").value();
  for (const std::string name : {"constants", "rows", "windows", "own_op"}) {
    SCOPED_TRACE(name);
    const absl::StatusOr<Function> old = LoadFunction(folder + name + ".safetensors");
    ASSERT_OK(old.status());
    for (const Function& f : {Reloaded(*old), *old}) {
      EXPECT_EQ(f.metadata().at("about"), name);
      const Tensor& x = results.at(name + ".x");
      EXPECT_TRUE(Near(f(x), results.at(name + ".inference")));
      const Tape tape;
      SetRandomState({.seed = 5});
      EXPECT_TRUE(Near(f(x), results.at(name + ".training")));
    }
  }
}

// `item` so many times, with commas between.
std::string ListOf(const std::string& item, int count) {
  std::string list = item;
  for (int i = 1; i < count; ++i) (list += ',') += item;
  return list;
}

absl::StatusOr<Function> ParseWithHeader(const std::string& header) {
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return ParseFunction(std::string(size.data(), size.size()) + header);
}

// Loads a graph of one input. Its JSON is written with single quotes.
absl::StatusOr<Function> LoadGraphOf(const std::string& nodes, const std::string& outputs,
                                     const std::string& lengths = "[]") {
  const std::string graph =
      "{'version':1,'parameters':[],'inputs':[{'dtype':'float32','shape':[0,2],'lengths':[" +
      lengths +
      "]}],'inference':{'sources':[{'kind':'input','index':0}],'memories':[],"
      "'constants':[],'nodes':[" +
      nodes + "],'outputs':[" + outputs + "]}}";
  const std::string header =
      R"({"__metadata__":{"lode.graph":")" + absl::StrReplaceAll(graph, {{"'", "\\\""}}) + "\"}}";
  return ParseWithHeader(header);
}

TEST(FunctionFile, IsRefusedIfAnyPartOfItWouldPassTheMemoryLimit) {
  const auto concat = [](int operands) {
    return "{'op':'Concat','out':1,'in':[" + ListOf("0", operands) + "]}";
  };
  ASSERT_OK(LoadGraphOf(concat(1000), ListOf("1", 1000)).status());
  EXPECT_REFUSED(LoadGraphOf("", ListOf("0", 500'000)), "500000 items", "limit");
  EXPECT_REFUSED(LoadGraphOf(concat(500'000), "1"), "500000 operands of Concat", "limit");
  EXPECT_REFUSED(LoadGraphOf("", ListOf("{'':{}}", 500'000)), "JSON", "limit");
  const std::string rules = "{'op':'CrfDecode','out':1,'in':[0],'fields':{'tags':16384}}";
  EXPECT_REFUSED(LoadGraphOf(ListOf(rules, 3), "0"), "rules for 16384 tags", "limit");
  const std::string padded =
      "{'op':'SequenceWindows','out':1,'in':[0],'fields':{'size':1,'padding':1000000000}}";
  EXPECT_REFUSED(LoadGraphOf(padded, "1"), "added rows", "limit");

  // In a step, a composed op becomes a node for each of its parts.
  const std::string step =
      "{'op':'DynamicRnn','out':1,'in':[0,0],'fields':{'step':{'graph':{'sources':[{'kind':'input',"
      "'index':0}],'memories':[],'outputs':[1],'nodes':[{'op':'Stack','out':1,'in':[" +
      ListOf("0", 100'000) + "]}]}}}}";
  EXPECT_REFUSED(LoadGraphOf(step, "1"), "the number of values", "limit");

  std::string doubled_depth;
  for (int v = 0; v < 30; ++v) {
    doubled_depth += internal::Text(v > 0 ? "," : "", "{'op':'LoD','out':1,'in':[", v, ',', v,
                                    "],'fields':{'first':0,'last':", 1 << v, "}}");
  }
  EXPECT_REFUSED(LoadGraphOf(doubled_depth, "30"), "a LoD", "limit");
}

TEST(FunctionFile, IsRefusedIfItsTensorsHaveEndlessEmptyLevels) {
  std::string header = R"({"__metadata__":{"lode.lod.a":"0)";
  for (int level = 0; level < 500'000; ++level) header += ";0";
  EXPECT_REFUSED(ParseWithHeader(header + "\"}}"), "500000 levels with no sequences");
}

TEST(FunctionFile, MayHaveAsManyValuesAsTheLimitSays) {
  std::string nodes;
  for (int v = 0; v < 99'999; ++v)
    nodes += internal::Text(v > 0 ? "," : "", "{'op':'Add','out':1,'in':[0,", v, "]}");
  const absl::StatusOr<Function> f = LoadGraphOf(nodes, "99999");
  ASSERT_OK(f.status());
  EXPECT_EQ(f->outputs()[0].shape, Shape(-1, 2));
}

}  // namespace
}  // namespace lode::testing
