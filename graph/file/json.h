// Graphs and tensors as JSON. docs/formats.md has the form.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "lode/graph/graph.h"

namespace lode::internal {

using Json = nlohmann::json;

// The limits of a file.
inline constexpr int64_t kMostGraphValues = 100'000;  // In all its graphs.
inline constexpr int64_t kMostStepSources = 4096;     // Those of a graph that are not weights.
inline constexpr int kMostGraphDepth = 16;
inline constexpr int kMostGraphLevels = 64;

// The bytes that a value and its node take in one graph.
inline constexpr uint64_t kBytesForValue = 400;

// Writing throws `Error` for an op that cannot be saved. Sources that nothing reads are kept.
Json ToJson(const Graph& graph);
Json ToJson(const TensorType& type);

// Reads one file's JSON. Its members throw `FileError`, `Error` or `Json::exception`.
class JsonReader {
 public:
  // Spends from the allowance what the tree will take, and puts that in `spent`.
  static Json Parse(const std::string& text, int64_t& spent);
  // A list. It spends `bytes` for each item, for what those take once they are read and traced.
  static const Json::array_t& List(const Json& json, uint64_t bytes = 0);
  // A whole number in [least, most].
  static int64_t Integer(const Json& json, int64_t least, int64_t most);
  static TensorType ReadType(const Json& json);

  // A graph whose nodes read only earlier values, and whose values have no types yet. Whoever runs
  // it checks the places that its sources name.
  Graph ReadGraph(const Json& json);
  // The number of values in all the graphs so far.
  int64_t values_read() const { return kMostGraphValues - values_left_; }

 private:
  Field ReadField(const Json& json);

  int64_t values_left_ = kMostGraphValues;
};

}  // namespace lode::internal
