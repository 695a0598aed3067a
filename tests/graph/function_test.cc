// Compiled functions, and their files, against the code that they were made from.
#include <nlohmann/json.hpp>
#include <thread>

#include "lode/data/internal/tensor_file.h"
#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/graph/reloaded.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using Code = std::function<Tensors(const Tensors&)>;
using Json = nlohmann::json;

Tensor Rows(const LoD& lod, int64_t width, uint64_t seed = 1) {
  return RandomTensor({lod.rows(), width}, seed).WithLoD(lod);
}

// The results outside training, then in training, then the gradients of all parameters.
Tensors Everything(const Parameters& parameters, const Code& code, const Tensors& inputs) {
  SetRandomState({.seed = 5});
  Tensors all = code(inputs);
  Tape tape;
  Tensor loss = Tensor::Zeros({});
  for (const Tensor& result : code(inputs)) {
    all.push_back(result);
    if (result.dtype() == DType::kFloat32) loss = loss + Sum(result * result);
  }
  const Gradients gradients = tape.Backward(loss);
  for (const Parameter& parameter : parameters.All()) all.push_back(gradients[parameter]);
  all.push_back(Tensor::Full({}, static_cast<double>(GetRandomState().calls)));
  return all;
}

// Compiles on the first batch. On each, the function and its reloaded twin have the code's bits.
void ExpectSame(const Parameters& parameters, const Code& code,
                const std::vector<Tensors>& batches) {
  const Function compiled = Compile(parameters, code, batches[0]);
  for (const Function& function : {compiled, Reloaded(compiled)}) {
    for (const Tensors& batch : batches) {
      const Tensors expected = Everything(parameters, code, batch);
      const Tensors actual = Everything(
          function.parameters(), [&](const Tensors& x) { return function.Call(x); }, batch);
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
        EXPECT_EQ(actual[i].lod(), expected[i].lod()) << i;
      }
    }
  }
}

std::vector<Tensors> Batches(int levels, int64_t width) {
  std::vector<Tensors> batches;
  for (const int64_t sequences : {3, 0, 1, 6})
    batches.push_back({Rows(RandomLoD(levels, sequences, 4, sequences + 1), width)});
  return batches;
}

TEST(Compile, GivesTheBitsOfABidirectionalLayerWithDropout) {
  const Parameters p;
  const Lstm lstm(p / "lstm", 3, 5, {.layers = 2, .bidirectional = true, .dropout = 0.3});
  const Linear out(p / "out", 10, 4);
  const Parameter scale = p.Add("scale", {4}, init::Normal());
  const auto code = [&](const Tensors& x) {
    const RecurrentResult run = lstm(x[0]);
    const Tensor logits = out(Dropout(run.output, 0.2)) * Exp(scale);
    return Tensors{logits, Argmax(logits), run.final};
  };
  ExpectSame(p, code, Batches(1, 3));
}

TEST(Compile, KeepsNestedRecurrencesAndLearnedStarts) {
  const Parameters p;
  const GruCell words(p / "words", 3, 4);
  const GruCell sentences(p / "sentences", 4, 4);
  const Parameter start = p.Add("start", {1, 4}, init::Normal());
  const auto run = [&](const GruCell& cell, Step& step, const Tensor& x) {
    const StepMemory h = step.Memory(start);
    const Tensor next = cell(Dropout(x, 0.25), h.previous());
    h.Update(next);
    return next;
  };
  const auto code = [&](const Tensors& x) {
    const auto outer = [&](Step& step) {
      const Tensor sentence = step.Input(x[0]);
      const auto inner = [&](Step& word) { run(words, word, word.Input(sentence)); };
      step.Output(run(sentences, step, DynamicRnn(sentence.lod(), inner).finals[0]));
    };
    const Tensor y = DynamicRnn(x[0].lod(), outer, {.level = 0}).outputs[0];
    return Tensors{y, Tanh(y).WithLoD(x[0].lod().Outer(1)), y.WithLoD({})};
  };
  ExpectSame(p, code, Batches(2, 3));
}

TEST(Compile, TakesAnyForest) {
  const Parameters p;
  const Linear leaf(p / "leaf", 2, 3);
  const Linear join(p / "join", 6, 3);
  const auto code = [&](const Tensors& x) {
    const Forest forest(x[0]);
    const Tensor at_leaves = Gather(x[1].WithLoD({}), forest.leaves());
    const RnnResult run = TreeRnn(
        forest, [&](Step& step) { step.Memory(3).Update(Tanh(leaf(step.Input(at_leaves)))); },
        [&](Step& step) {
          const StepMemory h = step.Memory(3);
          h.Update(Tanh(join(Concat({h.child(0), SequencePool(h.children(), Pool::kSum)}))));
        });
    return run.finals;
  };
  const auto batch = [](const std::vector<std::vector<int64_t>>& trees) {
    const Tensor parents = Ragged<int64_t>(trees);
    return Tensors{parents, Rows(parents.lod(), 2)};
  };
  ExpectSame(p, code, {batch({{2, 2, -1}}), batch({{-1}, {}, {-1, 0, 0, 1, 1, 1}})});
  EXPECT_ERROR(Compile(p, code, batch({{-1}})).Call(batch({{1, 0}})), "Forest", "cycle");
}

TEST(Compile, NamesItsInputsAndOutputs) {
  const Function plain = Compile(Parameters(), Tanh, Tensor::Zeros({1, 2}));
  const Function named = plain.WithNames({"audio"}, {"mask"});
  EXPECT_EQ(plain.output_names(), std::vector<std::string>{"output0"});
  EXPECT_EQ(named.input_names(), std::vector<std::string>{"audio"});
  EXPECT_TRUE(Holds(named(Tensor::Full({1, 2}, 50)), {1, 1}));
  EXPECT_ERROR(plain.WithNames({"a"}, {}), "1 outputs", "0 names");
  EXPECT_ERROR(plain.WithNames({"a"}, {"a"}), "given twice");
}

TEST(Compile, DoesNotDependOnTheValuesOfItsExample) {
  const Parameters p;
  const Parameter table = p.Add("table", {4, 2}, init::Normal());
  const auto code = [&](const Tensors& x) { return Tensors{Gather(table, x[0] - 1)}; };
  ExpectSame(p, code, {{Ragged<int64_t>({{1, 4}})}, {Ragged<int64_t>({{2}, {}, {3, 3}})}});
}

TEST(Compile, TakesAModelThatNeedsItsExamplesRows) {
  const Parameters p;
  const Parameter w = p.Add("w", {7, 2}, init::Normal());
  const auto code = [&](const Tensors& x) { return Tensors{MatMul(Transpose(x[0]), w)}; };
  ExpectSame(p, code, {{RandomTensor({7, 3}, 1)}, {RandomTensor({7, 3}, 2)}});
}

TEST(Compile, FollowsParametersAndWhatIsDerivedFromThem) {
  const Parameters p;
  const Parameter a = p.Add("a", {2}, init::Constant(0));
  const Parameter stranger("stranger", Tensor::Full({2}, 1));
  const Tensor snapshot = a;
  const Tensor x = Tensor::Full({1, 2}, 2);
  const Function f =
      Compile(p, [&](const Tensor& x) { return x * Exp(a) + snapshot + stranger; }, x);
  EXPECT_TRUE(Holds(f(x), {3, 3}));
  a.Assign(Tensor::From<float>({0, 1}));
  stranger.Assign(Tensor::Zeros({2}));
  EXPECT_TRUE(Holds(f(x), {2, 2 * std::numbers::e + 1}));
  Function loaded;
  EXPECT_LOGS(loaded = Reloaded(f), "stranger", "constant");
  EXPECT_TRUE(SameBits(loaded(x), f(x)));
}

TEST(Compile, TakesAnOldSnapshotForAConstant) {
  const Parameters p;
  const Parameter w = p.Add("w", {1}, init::Constant(2));
  const Tensor x = Tensor::Full({1, 1}, 10);
  const Tensor old = w;
  w.Assign(Tensor::Full({1}, 3));
  const TensorMap current = p.ToTensors();
  const Function f = Compile(p, [&](const Tensor& x) { return x * old + w; }, x);
  const Function teacher = Compile(
      p, [&](const Tensor& x) { return WithValues([&] { return x * w; }, p, current) + w; }, x);
  w.Assign(Tensor::Full({1}, 4));
  EXPECT_TRUE(Holds(f(x), {24}));
  EXPECT_TRUE(Holds(teacher(x), {34}));
  EXPECT_TRUE(Holds(Reloaded(teacher)(x), {34}));
}

TEST(Compile, AssignsAConstantAtEachCallAndNotBefore) {
  const Parameters p;
  const Parameter s = p.AddStatistic("s", Tensor::Full({1}, 7));
  const Tensor x = Tensor::Zeros({1, 1});
  const auto model = [&](const Tensor& x) {
    const Tensor before = s;
    s.Assign(Tensor::Full({1}, 1));
    return x + 10 * before + s;
  };
  const Function compiled = Compile(p, model, x);
  for (const Function& f : {Reloaded(compiled), compiled}) {
    const Parameter own = f.parameters().Get("s");
    EXPECT_TRUE(Holds(own, {7}));
    EXPECT_TRUE(Holds(f(x), {71}));
    EXPECT_TRUE(Holds(f(x), {11}));
    own.Assign(Tensor::Full({1}, 5));
    EXPECT_TRUE(Holds(f(x), {51}));
  }
}

TEST(Compile, LoadsAtEachCallAndNotBefore) {
  const Parameters p;
  const Parameter w = p.Add("w", {1}, init::Constant(7));
  const Tensor x = Tensor::Zeros({1, 1});
  const auto loads = [&](const Tensor& x) {
    EXPECT_EQ(p.Load(TensorMap{{"w", Tensor::Full({1}, 2)}}), absl::OkStatus());
    return x + w;
  };
  const Function f = Compile(p, loads, x);
  EXPECT_TRUE(Holds(w, {7}));
  EXPECT_TRUE(Holds(f(x), {2}));
  EXPECT_TRUE(Holds(w, {2}));
}

TEST(Compile, KeepsWhatAModelAssigns) {
  const Parameters p;
  const Parameter calls = p.AddStatistic("calls", Tensor::Zeros({}, DType::kInt64));
  const Tensor x = Tensor::Zeros({1});
  const auto model = [&](const Tensor& x) {
    if (IsTraining()) calls.Assign(calls.value() + 1);
    return x + Cast(calls, DType::kFloat32);
  };
  const Function f = Reloaded(Compile(p, model, x));
  EXPECT_TRUE(Holds(calls, {0}));
  EXPECT_TRUE(Holds(f(x), {0}));
  const Tape tape;
  EXPECT_TRUE(Holds(f(x), {1}));
  EXPECT_TRUE(Holds(f(x), {2}));
  EXPECT_TRUE(f.parameters().Get("calls").is_statistic());
}

TEST(Compile, RunsInsideAStepAndInsideAnotherCompile) {
  const Parameters p;
  const GruCell gru(p, 3, 4);
  const auto plain = [&](const Tensor& x, const Tensor& h) { return Dropout(gru(x, h), 0.5); };
  const Function cell = Compile(p, plain, Tensor::Zeros({1, 3}), Tensor::Zeros({1, 4}));
  const auto with = [](const auto& one_step) -> Code {
    return [&](const Tensors& x) {
      const auto function = [&](Step& step) {
        const StepMemory h = step.Memory(4);
        h.Update(one_step(step.Input(x[0]), h.previous()));
      };
      return DynamicRnn(x[0].lod(), function).finals;
    };
  };
  const Tensors batch = Batches(1, 3)[0];
  const Tensors expected = Everything(p, with(plain), batch);
  const Tensors actual = Everything(p, with(cell), batch);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
  ExpectSame(p, with(cell), Batches(1, 3));
}

TEST(Compile, KeepsAGradientOfYourOwn) {
  const Parameters p;
  const Parameter w = p.Add("w", {2}, init::Constant(1));
  const auto model = [&](const Tensor& x) {
    const Tensor y = x * w;
    return WithGradient(y, {y}, [](const Tensor& g, auto&&...) { return Tensors{g * 3}; });
  };
  const Tensor x = Tensor::Full({1, 2}, 2);
  const Function f = Compile(p, model, x);
  Tape tape;
  EXPECT_TRUE(Holds(tape.Backward(Sum(f(x)))[w], {6, 6}));
}

TEST(Compile, FindsTheFirstNaNAsTheCodeWould) {
  const Parameters p;
  const Tensor x = Ragged<float>({{1, 1}, {1, 1, -1}});
  const auto model = [&](const Tensor& x) {
    return DynamicRnn(x.lod(), [&](Step& step) { step.Output(Log(step.Input(x))); }).outputs;
  };
  const Function f = Compile(p, model, x);
  const Tape tape({.check_finite = true});
  EXPECT_ERROR(f(x), "Log", "sequence 1", "time step 2");
}

TEST(Compile, ServesManyThreadsWhileItIsTrained) {
  const Parameters p;
  const Gru gru(p, 3, 8, {.bidirectional = true});
  const Tensor x = Batches(1, 3)[0][0];
  const Function f =
      Compile(p, [&](const Tensor& x) { return gru(x).output * Sum(Exp(p.All()[2])); }, x);
  const Tensor expected = f(x);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      for (int call = 0; call < 10; ++call) {
        for (const Parameter& parameter : p.All()) parameter.Assign(parameter);
        std::optional<Tape> tape;
        if (i % 2 == 0) tape.emplace();
        const Tensor y = f(x);
        EXPECT_TRUE(SameBits(y, expected));
        if (tape) tape->Backward(Sum(y));
      }
    });
  }
}

TEST(Compile, SaysWhyATracedTensorCannotBeRead) {
  const Parameters p;
  const Parameter w = p.Add("w", {2}, init::Zeros());
  const Tensor x = Rows(LoD::FromLengths({{2, 1}}), 2);
  const auto compile = [&](const std::function<void(const Tensor&)>& look) {
    return Compile(p, [&](const Tensor& x) { return look(x), x; }, x);
  };
  EXPECT_ERROR(compile([](const Tensor& x) { Sum(x).Item<float>(); }), "cannot be read", "Where");
  EXPECT_ERROR(compile([&](const Tensor&) { w.value().data<float>(); }), "cannot be read");
  EXPECT_ERROR(compile([](const Tensor& x) { x.dim(0); }), "any rows");
  EXPECT_ERROR(compile([](const Tensor& x) { Transpose(x.WithLoD({})).dim(1); }), "any rows");
  EXPECT_ERROR(compile([](const Tensor& x) { x.lod().sequences(0); }), "any lengths");
  EXPECT_ERROR(compile([](const Tensor& x) { x + Tensor::Zeros({3}); }), "Add", "[3]");
  Tensor leaked;
  const Function f = compile([&](const Tensor& x) { leaked = x; });
  EXPECT_ERROR(Tanh(leaked), "Compile", "after");
  EXPECT_ERROR(f(x.WithLoD({})), "input 0", "float32 [*, 2], 1 LoD level", "no LoD");
  EXPECT_ERROR(f(Rows(x.lod(), 3)), "input 0", "[3, 3]");
  EXPECT_ERROR(f(x, x), "takes 1 inputs");
  EXPECT_ERROR(Function()(x), "undefined");
  Tape tape;
  const Tensor recorded = Tanh(w);
  EXPECT_ERROR(compile([&](const Tensor& x) { x* recorded; }), "live tape");
}

struct Offset {
  static constexpr OpTraits kTraits = {.name = "Offset"};
  double by = 0;
  void Fields(FieldVisitor& visit) { visit("by", by); }
  void Infer(Rule& rule) const { rule.Elementwise(); }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    for (int64_t r = 0; r < k.out().rows; ++r) {
      for (int64_t c = 0; c < k.out().cols; ++c) k.out()[r][c] = k.in(0)[r][c] + static_cast<T>(by);
    }
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (int64_t r = 0; r < k.out().rows; ++r) {
      for (int64_t c = 0; c < k.out().cols; ++c) k.din(0).Put(r, c, k.dout()[r][c]);
    }
  }
};

struct Secretive {
  static constexpr OpTraits kTraits = {.name = "Secretive"};
  int secret = 0;
  Tensor Compose(absl::Span<const Tensor> inputs) const { return inputs[0]; }
};

class Files : public ::testing::Test {
 protected:
  void SetUp() override {
    const Gru gru(p_ / "gru", 2, 3);
    const Embedding embed(p_ / "embed", 5, 2, {.padding_index = 0});
    (p_ / "embed").SetFrozen(true);
    const auto model = [&](const Tensor& ids) {
      return Apply(Offset{0.1}, {gru(embed(ids)).output}) * Tensor::From<float>({1, 2, 3});
    };
    function_ = Compile(p_, model, ids_);
    ASSERT_OK(function_.Save(path_, {{"labels", "a b"}}));
  }

  absl::StatusOr<Function> LoadWith(const std::function<void(Json&)>& change) const {
    return LoadWithText([&](const std::string& text) {
      Json json = Json::parse(text);
      change(json);
      return json.dump();
    });
  }
  absl::StatusOr<Function> LoadWithText(
      const std::function<std::string(const std::string&)>& change) const {
    internal::Input input(internal::Location::File(path_));
    internal::TensorFile file = internal::ReadTensorFile(input);
    file.graph = change(file.graph);
    EXPECT_EQ(SaveTensorFile(TempPath("changed"), file), absl::OkStatus());
    return LoadFunction(TempPath("changed"));
  }
  static Json& NodeOf(Json& json, const std::string& op) {
    Json& nodes = json["inference"]["nodes"];
    return *std::find_if(nodes.begin(), nodes.end(), [&](Json& node) { return node["op"] == op; });
  }

  Parameters p_;
  Tensor ids_ = Ragged<int64_t>({{1, 2, 4}, {3}});
  std::string path_ = TempPath("model.safetensors");
  Function function_;
};

TEST_F(Files, HoldPlainWeightsAndAllThatTrainingNeeds) {
  ASSERT_OK(p_.Load(path_));
  const Function loaded = *LoadFunction(path_);
  EXPECT_TRUE(SameBits(loaded(ids_), function_(ids_)));
  EXPECT_TRUE(loaded.parameters().Get("embed.weight").frozen());
  EXPECT_EQ(loaded.parameters().Get("embed.weight").pinned_rows(), std::vector<int64_t>{0});
  EXPECT_EQ(internal::Text(loaded.outputs()[0]), "float32 [*, 3], 1 LoD level");
  EXPECT_NE(loaded.Explain().Text().find("gru.weight_hh_l0"), std::string::npos);

  const std::string before = *ReadFile(path_);
  ASSERT_OK(loaded.Save(path_));
  EXPECT_EQ(*ReadFile(path_), before);
  EXPECT_EQ(ParseFunction(before)->metadata(), (Metadata{{"labels", "a b"}}));

  Sgd sgd(loaded.parameters(), {.learning_rate = 0.01});
  Tape tape;
  const Tensor loss = Sum(loaded(ids_));
  sgd.Step(tape.Backward(loss));
  EXPECT_LT(Sum(loaded(ids_)).Item<float>(), loss.Item<float>());
}

TEST_F(Files, NameAnOpThatCannotBeSavedOrFound) {
  const Function secretive =
      Compile(p_, [](const Tensor& x) { return Apply(Secretive{}, {x}); }, ids_);
  EXPECT_REFUSED(secretive.Save(TempPath("none")), "Secretive", "Fields");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "Offset")["op"] = "Absent"; }), "changed",
                 "Absent", "no such op");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "Offset")["fields"]["more"] = 1; }), "Offset",
                 "more");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "Offset")["fields"]["by"] = "x"; }), "Offset",
                 "by");
  ASSERT_OK(p_.Save(path_));
  EXPECT_REFUSED(LoadFunction(path_), "no graph");
}

TEST_F(Files, AreRefusedIfTheGraphIsDamagedOrHostile) {
  EXPECT_REFUSED(LoadWith([](Json& j) { j["version"] = 4; }), "version 4 is newer");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["parameters"][0]["precision"] = "int4"; }), "int4");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "Offset")["in"] = {99}; }),
                 "before it is computed");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "Offset")["out"] = 100'000; }), "limit");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["inputs"][0]["dtype"] = "float32"; }), "int64");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["inputs"][0]["shape"] = {0, 1'000'000'000}; }), "limit");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["inference"]["constants"][0]["shape"] = {4}; }),
                 "does not fill");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["inputs"][0]["shape"] = {0, 1'000'000'000, 0}; }),
                 "empty shape", "limit");
  EXPECT_REFUSED(LoadWith([](Json& j) {
                   j["inference"]["constants"][0] = {
                       {"dtype", "float32"}, {"shape", {int64_t{1} << 40, 0}}, {"data", ""}};
                 }),
                 "empty shape", "limit");
  EXPECT_REFUSED(LoadWith([](Json& j) { j["parameters"][0]["name"] = "other"; }), "other");
  EXPECT_REFUSED(LoadWith([](Json& j) { NodeOf(j, "DynamicRnn")["in"].erase(1); }), "DynamicRnn",
                 "operands");
  EXPECT_REFUSED(LoadWithText([](auto&) { return std::string(100'000, '['); }), "nested");
  EXPECT_REFUSED(LoadWithText([](auto& text) { return text.substr(0, 50); }), "damaged");
}

TEST_F(Files, GiveARefusalOrAResultWhateverNumberIsChanged) {
  Json flat;
  ASSERT_OK(LoadWith([&](Json& json) { flat = json.flatten(); }).status());
  int refused = 0;
  int turn = 0;
  for (const auto& item : flat.items()) {
    if (!item.value().is_number()) continue;
    const std::array<int64_t, 5> others = {-1, 0, 3, 17, int64_t{1} << 40};
    const absl::StatusOr<Function> loaded =
        LoadWith([&](Json& json) { json[Json::json_pointer(item.key())] = others[turn++ % 5]; });
    try {
      if (loaded.ok()) loaded->Call({ids_});
    } catch (const Error&) {
      ++refused;
    }
    refused += loaded.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, turn / 2);
}

}  // namespace
}  // namespace lode::testing
