// ONNX's own node tests, for the operators that Lode shares with it.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>

#include "absl/strings/str_join.h"
#include "lode/lode.h"
#include "tests/ops/onnx_ops.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// Where Debian's libonnx-testdata puts them.
constexpr const char* kFolder = "/usr/share/libonnx-testdata/data/node";

template <class Message>
Message Read(const std::filesystem::path& path) {
  Message message;
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(message.ParseFromIstream(&file)) << path;
  return message;
}

template <class Stored, class T>
Tensor Widened(const onnx::TensorProto& proto) {
  std::vector<Stored> values(proto.raw_data().size() / sizeof(Stored));
  std::ranges::copy(proto.raw_data(), reinterpret_cast<char*>(values.data()));
  return Tensor::From<T>(std::vector<T>(values.begin(), values.end()),
                         std::vector<int64_t>(proto.dims().begin(), proto.dims().end()));
}

// Booleans and int32, which ONNX uses for conditions and indices, become int64.
Tensor ReadTensor(const std::filesystem::path& folder, const char* kind, int i) {
  const auto proto =
      Read<onnx::TensorProto>(folder / internal::Text("test_data_set_0/", kind, '_', i, ".pb"));
  switch (proto.data_type()) {
    case onnx::TensorProto::FLOAT:
      return Widened<float, float>(proto);
    case onnx::TensorProto::DOUBLE:
      return Widened<double, double>(proto);
    case onnx::TensorProto::INT64:
      return Widened<int64_t, int64_t>(proto);
    case onnx::TensorProto::INT32:
      return Widened<int32_t, int64_t>(proto);
    case onnx::TensorProto::BOOL:
      return Widened<uint8_t, int64_t>(proto);
    default:
      throw LeftOut{"There is no such dtype"};
  }
}

void RunCase(const std::filesystem::path& folder, const onnx::NodeProto& node) {
  OnnxCall call = {node, std::vector<Tensor>(8)};
  for (int i = 0, file = 0; i < node.input_size(); ++i) {
    if (!node.input(i).empty()) call.in[i] = ReadTensor(folder, "input", file++);
  }
  std::map<size_t, Tensor> expected;
  for (int i = 0, file = 0; i < node.output_size(); ++i) {
    if (!node.output(i).empty()) expected[i] = ReadTensor(folder, "output", file++);
  }
  if (node.op_type() == "LayerNormalization") expected = {{0, expected[0]}};  // Not its moments.
  const std::vector<Tensor> actual = OnnxOps().at(node.op_type())(call);
  for (const auto& [i, tensor] : expected) {
    EXPECT_EQ(actual.at(i).dtype(), tensor.dtype());
    EXPECT_TRUE(Near(actual.at(i), tensor, 1e-5)) << "output " << i;
  }
}

TEST(Onnx, NodeTestsPassAndTheManualListsThoseLeftOut) {
  ASSERT_TRUE(std::filesystem::exists(kFolder)) << "run tools/setup.sh";
  int passed = 0;
  size_t total = 0;
  std::map<std::string, std::set<std::string>> left_out;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    const std::string name = entry.path().filename().string().substr(std::strlen("test_"));
    const auto model = Read<onnx::ModelProto>(entry.path() / "model.onnx");
    // An "expanded" case repeats another, as a graph of simpler operators.
    if (name.ends_with("_expanded") || model.graph().node_size() != 1) continue;
    if (!OnnxOps().contains(model.graph().node(0).op_type())) continue;
    SCOPED_TRACE(name);
    ++total;
    try {
      RunCase(entry.path(), model.graph().node(0));
      ++passed;
    } catch (const LeftOut& left) {
      left_out[left.reason].insert(name);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }

  std::ostringstream manual;
  manual << std::ifstream("docs/ops.md").rdbuf();
  std::vector<std::string> lines = {internal::Text("Of the ", total, " cases for the ",
                                                   OnnxOps().size(), " shared operators, ", passed,
                                                   " pass")};
  for (const auto& [reason, names] : left_out) {
    lines.push_back(internal::Text("| ", reason, " | ", names.size(), " |"));
    std::cout << reason << ": " << absl::StrJoin(names, ", ") << '\n';
  }
  for (const std::string& line : lines) {
    EXPECT_TRUE(manual.str().find(line) != std::string::npos) << "docs/ops.md lacks:\n" << line;
  }
}

}  // namespace
}  // namespace lode::testing
