// Which model a stream's state belongs to.
#pragma once

#include <cstdint>
#include <string>

#include "lode/data/safetensors.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// Digests of a model's ops and of its weights, which a state carries in its metadata. A state
// without them is taken for any model's. If a release computes them otherwise, it must rename them.
class Identity {
 public:
  // `kind` is "function" or "step"; those of different kinds cannot be compared. `graph` is the
  // model before any pass, and `sources` has its weights and constants by value. With none, as in
  // training, where the weights change at each step, only the ops count.
  Identity(const char* kind, const Graph& graph, const Frame& sources);

  // These allocate only to add a key, or to throw for the state of another model.
  void Stamp(Metadata& state) const;
  void Check(const Metadata& state) const;
  bool Accepts(const Identity& other) const;

 private:
  bool AcceptsWeights(uint64_t weights) const;

  std::string ops_key_;
  std::string weights_key_;
  uint64_t ops_;
  uint64_t weights_ = 0;     // 0 if they do not count.
  uint64_t parameters_ = 0;  // Tells, within this process, which parameters hold the weights.
};

}  // namespace lode::internal
