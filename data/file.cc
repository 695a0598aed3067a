#include "lode/data/file.h"

#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "lode/data/internal/input.h"
#include "lode/data/internal/output.h"

namespace lode {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  return internal::ReadWith(internal::Location::File(path),
                            [](internal::Input& input) { return input.Read(SIZE_MAX); });
}

absl::Status internal::WritePieces(const std::string& path,
                                   absl::Span<const std::string_view> pieces) {
  return Guard(path, [&] {
    Output output(path);
    for (const std::string_view piece : pieces) output.Write(piece);
    output.Commit();
  });
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  return internal::WritePieces(path, {bytes});
}

absl::Status CheckWritable(const std::string& path) {
  return internal::Guard(path, [&] { internal::Output::Check(path); });
}

void EnterLaunchDirectory() {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  if (folder == nullptr) return;
  // A script that Bazel ran may have moved on before it started this program.
  std::string current(PATH_MAX, '\0');
  if (getcwd(current.data(), current.size()) == nullptr) return;
  if (current.find(".runfiles") == std::string::npos) return;
  internal::Require(chdir(folder) == 0, "EnterLaunchDirectory", "cannot enter ", folder);
}

}  // namespace lode
