// Models that convolve. torch_convolutions.py does the same arithmetic in PyTorch.
#pragma once

#include <string>

#include "benchmarks/workload.h"

namespace lode::benchmarks {

// "wavenet", "wavenet-gated", "recogniser" or "depthwise". They need no data.
bool Convolves(const std::string& name);
Workload MakeConvolutions(const std::string& name, const Settings& settings);

}  // namespace lode::benchmarks
