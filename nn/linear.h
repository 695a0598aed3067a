// The two layers that are one matrix.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/graph/parameters.h"

namespace lode {

// How a `Linear` layer is built.
struct LinearOptions {
  bool bias = true;
  // How the parameters start, in place of PyTorch's way.
  Initializer weight_init = {};
  Initializer bias_init = {};
};

// x times the transpose of `weight` [outputs, inputs], plus `bias` [outputs]. By default both start
// uniform in ±1/sqrt(inputs), as in PyTorch.
class Linear {
 public:
  Linear(const Parameters& parameters, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});

  // Maps [..., inputs] to [..., outputs], and keeps the LoD.
  Tensor operator()(const Tensor& x) const;

  // The parameters; `bias` is undefined if there is none.
  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
};

// How an `Embedding` is built.
struct EmbeddingOptions {
  // A row that starts at zero, gets no gradient, and that no optimiser moves.
  std::optional<int64_t> padding_index = {};
  // As in `LookupOptions`.
  bool scale_grad_by_frequency = false;
  // The vectors start normal, with this standard deviation.
  double stddev = 1;
};

// A table of vectors, `weight` [rows, width], with a row-sparse gradient.
class Embedding {
 public:
  Embedding(const Parameters& parameters, int64_t rows, int64_t width,
            const EmbeddingOptions& options = {});

  // The vector of each int64 id, with the ids' LoD.
  Tensor operator()(const Tensor& ids) const;

  // The table.
  const Parameter& weight() const { return weight_; }

 private:
  EmbeddingOptions options_;
  Parameter weight_;
};

}  // namespace lode
