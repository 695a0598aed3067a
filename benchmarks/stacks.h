// Stacks of equal layers, on one batch of equal lengths, which is the best case for padding.
// torch_stacks.py does the same arithmetic in PyTorch.
#pragma once

#include <string>

#include "benchmarks/workload.h"

namespace lode::benchmarks {

// Llamas, their parts, and other stacks of layers. They need no data.
bool IsStack(const std::string& name);
Workload MakeStack(const std::string& name, const Settings& settings);

}  // namespace lode::benchmarks
