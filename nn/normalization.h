// Norms that have their own gain and bias.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/graph/parameters.h"

namespace lode {

// The form of a `LayerNormalization`.
struct LayerNormalizationOptions {
  // Added to the variance.
  double epsilon = 1e-5;
  // Whether a bias is added.
  bool bias = true;
};

// `LayerNorm` with the parameters of PyTorch's: "weight", which starts at 1, and "bias", at 0.
class LayerNormalization {
 public:
  // `shape` is a width, or the sizes of several last axes.
  LayerNormalization(const Parameters& parameters, const Shape& shape,
                     const LayerNormalizationOptions& options = {});

  // Keeps the shape and the LoD.
  Tensor operator()(const Tensor& x) const;

 private:
  double epsilon_;
  Parameter weight_;
  Parameter bias_;
};

// The form of an `RmsNormalization`.
struct RmsNormalizationOptions {
  // Added to the mean square. The default, as in PyTorch, is the dtype's machine epsilon.
  std::optional<double> epsilon = {};
};

// `RmsNorm` with the parameter of PyTorch's `RMSNorm`: "weight", which starts at 1.
class RmsNormalization {
 public:
  // `shape` is a width, or the sizes of several last axes.
  RmsNormalization(const Parameters& parameters, const Shape& shape,
                   const RmsNormalizationOptions& options = {});

  // Keeps the shape and the LoD.
  Tensor operator()(const Tensor& x) const;

 private:
  double epsilon_;
  Parameter weight_;
};

// The form of a `GroupNormalization`.
struct GroupNormalizationOptions {
  // Added to the variance.
  double epsilon = 1e-5;
};

// `GroupNorm` with the parameters of PyTorch's: "weight", which starts at 1, and "bias", at 0. Each
// row is normalised on its own, so nothing passes between the rows of a sequence.
class GroupNormalization {
 public:
  GroupNormalization(const Parameters& parameters, int64_t groups, int64_t channels,
                     const GroupNormalizationOptions& options = {});

  // Keeps the shape, [N, channels, ...], and the LoD.
  Tensor operator()(const Tensor& x) const;

 private:
  int64_t groups_;
  double epsilon_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace lode
