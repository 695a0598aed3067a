// A function in a safetensors file.
#pragma once

#include "lode/data/internal/input.h"
#include "lode/graph/function.h"

namespace lode::internal {

// As `LoadFunction`, but it throws `FileError` or `Error`.
Function ReadFunction(Input& input);

}  // namespace lode::internal
