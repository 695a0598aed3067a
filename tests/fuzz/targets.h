// What the fuzzers run: a parser, then checks of what it promises about its result.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace lode::testing {

// Gives `bytes` to the parser that has this name, as a folder of seeds in testdata/ does. Returns
// the parser's own verdict, and throws if it broke a promise.
absl::Status RunFuzzTarget(const std::string& name, std::string_view bytes);

}  // namespace lode::testing
