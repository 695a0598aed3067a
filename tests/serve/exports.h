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
std::vector<Export> OpExports(DType dtype = DType::kFloat32);
// Equations that runtimes get wrong, NaNs, and logarithms of small numbers.
std::vector<Export> EdgeExports();
// Causal models: so many random ones, and those of `ModelExports`. Each trial has some frames.
std::vector<Export> StreamExports(int random, int64_t longest);

// The rows that a stream gives for a trial, before it is finished.
std::vector<Tensor> StreamedRows(const Function& function, const std::vector<Tensor>& inputs);

}  // namespace lode::testing
