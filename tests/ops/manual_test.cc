// The manual's table of ops, against the registry.
#include <fstream>
#include <set>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// The names in backquotes in the first column of the page's tables.
std::set<std::string> NamesInTheManual() {
  std::set<std::string> names;
  std::ifstream page("docs/ops.md");
  for (std::string line; std::getline(page, line);) {
    if (!line.starts_with("| `")) continue;
    const std::string cell = line.substr(0, line.find(" | "));
    for (size_t open = cell.find('`'); open != std::string::npos;
         open = cell.find('`', cell.find('`', open + 1) + 1)) {
      names.insert(cell.substr(open + 1, cell.find_first_of("`(", open + 1) - open - 1));
    }
  }
  return names;
}

struct Unlisted {
  static constexpr OpTraits kTraits = {.name = "Unlisted"};
  void Infer(Rule& /*rule*/) const {}
  Tensor Expand(absl::Span<const Tensor> inputs) const { return inputs[0]; }
};

TEST(Manual, HasARowForEveryRegisteredOp) {
  Apply(Unlisted{}, {Tensor::Zeros({})});
  const std::set<std::string> listed = NamesInTheManual();
  std::set<std::string> registered;
  std::set<std::string> missing;
  for (const OpInfo& op : RegisteredOps()) {
    registered.emplace(op.name);
    if (!listed.contains(std::string(op.name))) missing.emplace(op.name);
  }
  EXPECT_EQ(missing, std::set<std::string>{"Unlisted"}) << "add the others to docs/ops.md";
  // This program calls no op of the library, so these show that the linker dropped none.
  for (const char* name : {"Detach", "MaxUnpool3d", "CtcLoss", "DynamicRnn"}) {
    EXPECT_TRUE(registered.contains(name)) << name;
  }
}

}  // namespace
}  // namespace lode::testing
