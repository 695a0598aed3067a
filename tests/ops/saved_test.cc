// Every op of the tables of cases, compiled, saved and loaded; and then with its file changed.
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "lode/lode.h"
#include "lode/ops/index/take.h"
#include "tests/data/files.h"
#include "tests/ops/cases.h"

namespace lode::testing {
namespace {

using Json = nlohmann::json;
using Names = std::set<std::string>;
using Tensors = std::vector<Tensor>;

// A case as a model: its shared floats are parameters, its shared ids constants, and the rest
// inputs.
class Model {
 public:
  Model(const Case& c, const Workload& workload) : case_(c), operands_(workload.Operands(c)) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (IsParameter(i)) parameters_.Add(std::to_string(i), operands_[i].tensor);
    }
  }

  const Parameters& parameters() const { return parameters_; }

  // With the sequences from `first` on. A model that needs none is given a scalar.
  Tensors Inputs(const Workload& workload, int64_t first = 0) const {
    Tensors inputs;
    for (const auto& [tensor, role] : workload.Operands(case_)) {
      if (role == Workload::kShared) continue;
      inputs.push_back(internal::SliceItems(tensor, first, workload.lod().sequences(0)));
    }
    if (inputs.empty()) inputs.push_back(Tensor::Zeros({}));
    return inputs;
  }

  Tensor operator()(const Tensors& inputs) const {
    Tensors all(operands_.size());
    auto next = inputs.begin();
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = IsParameter(i)                           ? parameters_.Get(std::to_string(i))
               : operands_[i].role == Workload::kShared ? operands_[i].tensor
                                                        : *next++;
    }
    return case_.function(all);
  }

 private:
  bool IsParameter(size_t i) const {
    return operands_[i].role == Workload::kShared && operands_[i].tensor.dtype() != DType::kInt64;
  }

  const Case& case_;
  std::vector<Workload::Operand> operands_;
  Parameters parameters_;
};

// The result outside training; then in training, with the gradients of its inputs and parameters.
Tensors Everything(const std::function<Tensor(const Tensors&)>& model, const Parameters& parameters,
                   Tensors inputs) {
  SetRandomState({.seed = 3});
  Tensors all = {model(inputs)};
  Tape tape;
  Tensors variables;
  for (Tensor& input : inputs) {
    if (input.dtype() != DType::kInt64) variables.push_back(input = tape.Watch(input));
  }
  std::ranges::copy(parameters.All(), std::back_inserter(variables));
  all.push_back(model(inputs));
  if (all[1].dtype() == DType::kInt64) return all;
  const Gradients gradients = tape.Backward(Sum(Sin(all[1])) + tape.Watch(Tensor::Zeros({})));
  for (const Tensor& variable : variables) all.push_back(gradients[variable]);
  return all;
}

// A model, and the bytes of its file.
struct Saved {
  Json Header() const { return Json::parse(bytes.substr(8, HeaderSize())); }
  Json Graph() const { return Json::parse(Header()["__metadata__"].value("lode.graph", "")); }

  // With another graph, and so without the checksum.
  absl::StatusOr<Function> LoadWith(const Json& graph) const {
    Json header = Header();
    header["__metadata__"] = {{"lode.graph", graph.dump()}};
    const std::string text = header.dump();
    const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
    return ParseFunction(std::string(size.data(), 8) + text + bytes.substr(8 + HeaderSize()));
  }

  uint64_t HeaderSize() const {
    uint64_t size = 0;
    std::memcpy(&size, bytes.data(), 8);
    return size;
  }

  Model model;
  std::string name;
  std::string bytes;
};

// Each case, compiled on the small workload.
const std::vector<Saved>& Files() {
  static const std::vector<Saved> files = [] {
    const Workload workload(Workload::kSmall, DType::kFloat32);
    std::vector<Saved> all;
    for (const std::vector<Case>* cases : {&Cases(), &OtherCases()}) {
      for (const Case& c : *cases) {
        const Model model(c, workload);
        const auto compile = [&] {
          return Compile(model.parameters(), model, model.Inputs(workload));
        };
        // These two measure the rows. Other cases have their ops.
        if (c.name == "SliceRows" || c.name == "IndexCopy") {
          EXPECT_ERROR(compile(), "any rows");
          continue;
        }
        EXPECT_NO_THROW({
          EXPECT_EQ(compile().Save(TempPath("case")), absl::OkStatus()) << c.name;
          all.push_back({model, c.name, ReadFile(TempPath("case")).value()});
        }) << c.name;
      }
    }
    return all;
  }();
  return files;
}

// Calls `visit` on each node, those of inner graphs too.
void ForNodes(Json& json, const std::function<void(Json&)>& visit) {
  if (json.is_object() && json.contains("op")) visit(json);
  if (!json.is_structured()) return;
  for (Json& part : json) ForNodes(part, visit);
}

TEST(Saved, EveryCaseKeepsItsBitsOnAnyLengths) {
  const Workload small(Workload::kSmall, DType::kFloat32);
  const Workload empties(Workload::kOnlyEmpties, DType::kFloat32);
  for (const auto& [model, name, bytes] : Files()) {
    SCOPED_TRACE(name);
    const Function loaded = ParseFunction(bytes).value();
    for (const Tensors& inputs : {model.Inputs(small), model.Inputs(small, 2),
                                  model.Inputs(small, 5), model.Inputs(empties)}) {
      const Tensors expected = Everything(model, model.parameters(), inputs);
      const Tensors actual = Everything([&](const Tensors& x) { return loaded.Call(x)[0]; },
                                        loaded.parameters(), inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(SameBits(actual.at(i), expected[i])) << i;
        EXPECT_EQ(actual[i].lod(), expected[i].lod()) << i;
      }
    }
  }
}

TEST(Saved, LoadingRunsNoKernelAndFindsTheTypeOfEveryResult) {
  const Workload small(Workload::kSmall, DType::kFloat32);
  for (const auto& [model, name, bytes] : Files()) {
    SCOPED_TRACE(name);
    Function loaded;
    {
      const Profile profile;
      loaded = ParseFunction(bytes).value();
      for (const Profile::Row& row : profile.rows()) ADD_FAILURE() << row.op << " ran";
    }
    const TensorSpec& spec = loaded.outputs()[0];
    const Tensor result = model(model.Inputs(small));
    const bool fixed = result.shape() == model(model.Inputs(small, 5)).shape();
    const int batch_axis = name == "Transpose" ? 1 : 0;
    EXPECT_EQ(spec.shape, fixed ? result.shape() : result.shape().With(batch_axis, -1));
    EXPECT_EQ(spec.dtype, result.dtype());
    EXPECT_EQ(spec.levels, result.lod().levels());
  }
}

// An op that no case reaches, to show that the walk below can fail.
struct Unsaved {
  static constexpr OpTraits kTraits = {.name = "Unsaved"};
  Tensor Compose(absl::Span<const Tensor> inputs) const { return inputs[0]; }
};

TEST(Saved, SomeCaseHoldsEachRegisteredOp) {
  RegisterOp<Unsaved>();
  Names missing;
  for (const OpInfo& op : RegisteredOps()) missing.emplace(op.name);
  for (const Saved& saved : Files()) {
    Json json = saved.Graph();
    ForNodes(json, [&](Json& node) { missing.erase(node["op"]); });
  }
  // A file holds `Grad` in place of the first two, and cannot hold the code of the third.
  EXPECT_EQ(missing, (Names{"EinsumPullback", "Pullback", "WithGradient", "Unsaved"}))
      << "add a case for each of the others to tests/ops/cases.cc";
}

// Makes one random change to a graph: to an op, its attributes or operands, or to a shape.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  void Change(Json& graph) {
    std::vector<Json*> nodes;
    ForNodes(graph, [&](Json& node) { nodes.push_back(&node); });
    Json& node = *Pick(nodes);
    Json& in = node["in"];
    const int64_t kind = Below(10);
    if (kind < 5 && node.contains("fields")) {
      ChangeWithin(node["fields"]);
    } else if (kind == 5) {
      Below(2) == 0 ? in.push_back(Below(4)) : in.erase(Below(in.size()));
    } else if (kind == 6) {
      node["op"] = Pick(RegisteredOps()).name;
      node.erase("fields");
    } else if (kind % 2 == 1) {
      in[Below(in.size())] = Below(2 + in.back().get<size_t>());
    } else {
      Json& input = graph["inputs"][Below(graph["inputs"].size())];
      Below(4) == 0 ? static_cast<void>(input["dtype"] = Below(2) == 0 ? "int64" : "float64")
                    : ChangeWithin(input[Below(4) == 0 ? "lengths" : "shape"]);
    }
  }

 private:
  int64_t Below(size_t bound) { return random_.Below(draws_++, static_cast<int64_t>(bound)); }
  template <class T>
  T Pick(const std::vector<T>& all) {
    return all[Below(all.size())];
  }

  void ChangeWithin(Json& json) {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    const auto number = Pick<int64_t>(
        {0, 0, 1, 2, 3, 7, 64, -1, -2, -9, 65'536, 2'147'483'647, int64_t{1} << 40, kMost, -kMost});
    if (json.is_array() && (json.empty() || Below(3) == 0)) {
      json.empty() || Below(2) == 0 ? json.push_back(number) : json.erase(Below(json.size()));
    } else if (json.is_structured() && !json.empty()) {
      ChangeWithin(*std::next(json.begin(), Below(json.size())));
    } else if (json.is_boolean()) {
      json = !json.get<bool>();
    } else if (json.is_string() && !json.get<std::string>().empty()) {
      std::string& text = json.get_ref<std::string&>();
      text[Below(text.size())] = Pick<char>({'a', 'b', 'c', ',', '.', '>'});
    } else {
      json = json.is_number_float() && Below(3) == 0 ? Json("nan") : Json(number);
    }
  }

  Random random_;
  uint64_t draws_ = 0;
};

// Inputs of the types that a changed function takes: the case's own where they still fit.
Tensors InputsFor(const Function& function, Tensors inputs) {
  inputs.resize(function.inputs().size(), inputs[0]);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [dtype, shape, levels] = function.inputs()[i];
    const Shape own = shape.rank() > 0 ? shape.With(0, inputs[i].shape().rows()) : shape;
    const Tensor values =
        own == inputs[i].shape() ? Cast(inputs[i], dtype) : Tensor::Full(own, 1, dtype);
    inputs[i] = values.WithLoD(levels > 0 && own.rank() > 0 ? inputs[i].lod() : LoD());
  }
  return inputs;
}

// LODE_MUTATIONS asks for a longer run.
TEST(Saved, AChangedGraphGivesAnErrorOrAResult) {
  const Workload workload(Workload::kSmall, DType::kFloat32);
  const char* more = std::getenv("LODE_MUTATIONS");
  const uint64_t count = more != nullptr ? std::stoull(more) : 2000;
  uint64_t results = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    const Saved& saved = Files()[seed % Files().size()];
    Json json = saved.Graph();
    Mutator(seed).Change(json);
    const absl::StatusOr<Function> loaded = saved.LoadWith(json);
    if (!loaded.ok()) continue;
    try {
      Everything([&](const Tensors& x) { return Cast(loaded->Call(x)[0], DType::kFloat32); },
                 loaded->parameters(), InputsFor(*loaded, saved.model.Inputs(workload)));
      ++results;
    } catch (const Error&) {
      continue;
    }
  }
  EXPECT_GT(results, count / 10);
  EXPECT_LT(results, count / 2);
  EXPECT_LT(GetMemoryUse().peak, int64_t{1} << 30);
}

}  // namespace
}  // namespace lode::testing
