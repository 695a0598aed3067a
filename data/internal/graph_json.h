// The JSON that a function's file has in its metadata, as far as it can be read with no op.
// Reading throws `FileError`, `Error` or `Json::exception`, and spends from the thread's allowance.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode::internal {

using Json = nlohmann::json;

inline constexpr int kMostGraphDepth = 16;
inline constexpr int kMostGraphLevels = 64;

// Spends what the tree will take before it is built, and puts that in `spent`.
Json ParseWithinLimits(const std::string& text, int64_t& spent);

// The items of a list. It spends `bytes` for each, for what the caller will make of it.
const Json::array_t& ItemsIn(const Json& json, uint64_t bytes = 0);
// A whole number in [least, most], and a list of whole numbers from `least` up.
int64_t WholeNumber(const Json& json, int64_t least, int64_t most);
std::vector<int64_t> WholeNumbers(const Json& json, int64_t least);

Json ToJson(const TensorType& type);
TensorType ReadType(const Json& json);

}  // namespace lode::internal
