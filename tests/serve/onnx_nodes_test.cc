// ONNX's own node tests, through the importer.
#include <cstring>
#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/str_join.h"
#include "lode/serve/onnx/import/operators/operators.h"
#include "tests/serve/onnx_graphs.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// Where Debian's libonnx-testdata puts them.
constexpr const char* kNodeTests = "/usr/share/libonnx-testdata/data/node";

// For each reason that the manual gives, the words that the refusals have.
const std::map<std::string, std::vector<std::string>> kReasons = {
    {"Strings", {"no dtype for"}},
    {"Training mode", {"training mode"}},
    {"Cubic or cropping `Resize`", {"does not resample", "does not crop"}},
    {"Windows that slide along three axes", {"more than two axes"}},
    {"Pooling indices in another order or shape", {"its indices must"}},
};

onnx::TensorProto NodeTensor(const std::filesystem::path& folder, const char* kind, int i) {
  onnx::TensorProto proto;
  EXPECT_TRUE(proto.ParseFromString(
      ReadFile(folder / internal::Text("test_data_set_0/", kind, '_', i, ".pb")).value()));
  return proto;
}

Tensor ValuesIn(const onnx::TensorProto& proto) {
  const std::string any = ModelOf("(float x) => (float x) {}").SerializeAsString();
  return internal::onnx_import::File(internal::Location::Memory(any)).Read(proto);
}

// The first `count` inputs are rows, two sequences of the same call, and the others are constants.
absl::Status RunNodeTest(const std::filesystem::path& folder, onnx::ModelProto model, int count) {
  onnx::GraphProto& graph = *model.mutable_graph();
  const int inputs = graph.input_size();
  for (int i = count; i < inputs; ++i) {
    *graph.add_initializer() = NodeTensor(folder, "input", i);
    graph.mutable_initializer()->rbegin()->set_name(graph.input(i).name());
  }
  *graph.add_input() = ModelOf("(float unused) => (float unused) {}").graph().input(0);
  graph.mutable_input(inputs)->mutable_type()->mutable_tensor_type()->mutable_shape();
  // The operators whose version is older have not changed since.
  auto& opset = *model.mutable_opset_import(0);
  opset.set_version(std::max<int64_t>(opset.version(), 9));
  const absl::StatusOr<Function> function = ParseOnnx(model.SerializeAsString());
  if (!function.ok()) return function.status();

  const auto twice = [](const Tensor& x) {
    return Stack({x, x}, 0).WithLoD(LoD::FromLengths({{1, 1}}));
  };
  std::vector<Tensor> rows(count + 1, twice(Tensor::Zeros({})));
  for (int i = 0; i < count; ++i) rows[i] = twice(ValuesIn(NodeTensor(folder, "input", i)));
  const std::vector<Tensor> actual = function->Call(rows);
  for (int i = 0; i < graph.output_size(); ++i) {
    const onnx::TensorProto wanted = NodeTensor(folder, "output", i);
    const Tensor expected = twice(ValuesIn(wanted));
    // Lode keeps float32 where ONNX narrows to 16 bits.
    const bool narrow = wanted.data_type() == onnx::TensorProto::FLOAT16;
    EXPECT_EQ(actual.at(i).dtype(), expected.dtype());
    EXPECT_TRUE(SameBits(actual[i], expected) || Near(actual[i], expected, narrow ? 1e-2 : 1e-4))
        << "output " << i << ", with " << count << " inputs as rows:\n"
        << actual[i] << "\nand not\n"
        << expected;
  }
  return absl::OkStatus();
}

std::string ReasonFor(const absl::Status& status) {
  for (const auto& [reason, words] : kReasons) {
    const auto has = [&](const std::string& part) {
      return status.ToString().find(part) != std::string::npos;
    };
    if (std::ranges::any_of(words, has)) return reason;
  }
  ADD_FAILURE() << status;
  return "";
}

TEST(OnnxNodes, PassAndTheManualListsThoseThatAreRefused) {
  ASSERT_TRUE(std::filesystem::exists(kNodeTests)) << "run tools/setup.sh";
  int passed = 0;
  int total = 0;
  std::map<std::string, std::set<std::string>> refused;
  for (const auto& entry : std::filesystem::directory_iterator(kNodeTests)) {
    const std::string name = entry.path().filename().string().substr(std::strlen("test_"));
    const onnx::ModelProto model = ModelIn(entry.path() / "model.onnx");
    const auto is_tensor = [](const onnx::ValueInfoProto& info) {
      return info.type().has_tensor_type();
    };
    bool covered = std::ranges::all_of(model.graph().input(), is_tensor);
    for (const onnx::NodeProto& node : model.graph().node()) {
      internal::onnx_import::ForNodesIn(node, [&](const onnx::NodeProto& own) {
        covered &= internal::onnx_import::HasOperator(own) && !own.op_type().starts_with("Random");
      });
    }
    // The files for bfloat16 give their tensors another type, and `Scan` of opset 8 is another
    // operator.
    if (!covered || name.find("BFLOAT16") != std::string::npos || name == "scan_sum") continue;
    // PyTorch and ONNX Runtime both give another result, and Lode follows them.
    if (name == "resize_downsample_scales_linear_align_corners") continue;
    SCOPED_TRACE(name);
    ++total;
    // An operand such as a shape must be a constant, so only some of these are imported.
    absl::Status refusal;
    int most = -1;
    for (int count = 0; count <= model.graph().input_size(); ++count) {
      try {
        const absl::Status status = RunNodeTest(entry.path(), model, count);
        status.ok() ? void(most = count) : refusal.Update(status);
      } catch (const Error& error) {
        ADD_FAILURE() << count << " inputs as rows: " << error.what();
      }
    }
    most >= 0 ? void(++passed) : void(refused[ReasonFor(refusal)].insert(name));
  }

  const std::string manual = ReadFile("docs/onnx.md").value();
  std::vector<std::string> lines = {
      internal::Text("Of its ", total, " cases for these operators, ", passed, " pass")};
  for (const auto& [reason, names] : refused) {
    lines.push_back(internal::Text("| ", reason, " | ", names.size(), " |"));
    std::cout << reason << ": " << absl::StrJoin(names, ", ") << '\n';
  }
  for (const auto& [name, own] : internal::onnx_import::AllOperators())
    lines.push_back(internal::Text('`', name, '`'));
  for (const std::string& line : lines)
    EXPECT_TRUE(manual.find(line) != std::string::npos) << "docs/onnx.md lacks:\n" << line;
}

}  // namespace
}  // namespace lode::testing
