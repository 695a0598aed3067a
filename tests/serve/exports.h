// Functions to export, each with inputs to try it on.
#pragma once

#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::testing {

struct Export {
  std::string name;
  Function function;
  std::vector<std::vector<Tensor>> trials;  // One sequence for each input.
};

// Whole models, tried at lengths from 0 up to `longest`, none of which is the example's.
std::vector<Export> ModelExports(int64_t longest);
// One for each of `Cases()`.
std::vector<Export> OpExports();

}  // namespace lode::testing
