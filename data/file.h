// Whole files, read and safely replaced.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace lode {

// A file's bytes. Here and in every reader, the path "-" means standard input.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// Replaces a file all at once: the bytes go to a temporary file beside it, which is synced and
// renamed. After an error or a crash the old file is whole. It keeps its owner, group and
// permissions, and a symbolic link is followed. A device, a pipe or an open descriptor such as
// /dev/stdout is simply written to. Safe on any thread.
absl::Status WriteFile(const std::string& path, std::string_view bytes);

// Gives the error that `WriteFile` would give, short of a full disk, and changes nothing.
absl::Status CheckWritable(const std::string& path);

// `bazel run` starts a program in a directory of its own. This goes back to the one where the user
// typed the command, so that relative paths mean what they expect. Otherwise it does nothing.
void EnterLaunchDirectory();

namespace internal {

// `WriteFile` for bytes that lie in several places.
absl::Status WritePieces(const std::string& path, absl::Span<const std::string_view> pieces);

}  // namespace internal
}  // namespace lode
