// A function's way through its file.
#pragma once

#include "lode/graph/function.h"
#include "tests/data/files.h"

namespace lode::testing {

// What loading gives after `function` is saved.
inline Function Reloaded(const Function& function) {
  EXPECT_EQ(function.Save(TempPath("function")), absl::OkStatus());
  return LoadFunction(TempPath("function")).value();
}

}  // namespace lode::testing
