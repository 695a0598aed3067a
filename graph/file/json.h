// Graphs as JSON. docs/formats.md has the form.
#pragma once

#include <cstdint>

#include "lode/data/internal/graph_json.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// The limits of a file.
inline constexpr int64_t kMostGraphValues = 100'000;  // In all its graphs.
inline constexpr int64_t kMostStepSources = 4096;     // Those of a graph that are not weights.

// Writing throws `Error` for an op that cannot be saved. Sources that nothing reads are kept.
Json ToJson(const Graph& graph);

// Reads the graphs of one file. Its members throw `FileError`, `Error` or `Json::exception`.
class GraphReader {
 public:
  // A graph whose nodes read only earlier values, and whose values have no types yet. Whoever runs
  // it checks the places that its sources name.
  Graph ReadGraph(const Json& json);

 private:
  Field ReadField(const Json& json);

  int64_t values_left_ = kMostGraphValues;
};

}  // namespace lode::internal
