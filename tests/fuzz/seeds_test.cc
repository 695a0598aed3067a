// Replays the fuzzers' seeds and findings. A file whose name starts with "bad_" must be refused,
// and any other accepted.

#include <filesystem>

#include "lode/lode.h"
#include "tests/fuzz/targets.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

TEST(FuzzSeeds, AreReadOrRefusedAsTheirNamesSay) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("tests/fuzz/testdata")) {
    if (entry.is_directory()) continue;
    const std::filesystem::path& path = entry.path();
    const absl::Status status =
        RunFuzzTarget(path.parent_path().filename(), ReadFile(path).value());
    EXPECT_NE(status.ok(), path.filename().string().starts_with("bad_")) << path << ": " << status;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace lode::testing
