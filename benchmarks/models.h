// The models that read data, and their batches. torch_peer.py does the same arithmetic in PyTorch.
#pragma once

#include <string>

#include "benchmarks/workload.h"

namespace lode::benchmarks {

// Throws for an unknown name, or data that cannot be read.
Workload MakeWorkload(const std::string& name, const Settings& settings);

}  // namespace lode::benchmarks
