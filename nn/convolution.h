// Convolutions over sequences and pictures, and their transposes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lode/graph/parameters.h"
#include "lode/ops/convolution.h"

namespace lode {

namespace internal {

// A convolution's parameters, which start as PyTorch's do.
class FilterWeights {
 public:
  // Throws in the name of `who` if the sizes do not fit.
  FilterWeights(std::string_view who, const Parameters& parameters, int64_t inputs, int64_t outputs,
                const Shape& taps, int64_t groups, bool bias, bool transposed = false);

  Tensor weight() const { return weight_; }
  Tensor bias() const { return bias_.defined() ? bias_.value() : Tensor(); }

 private:
  Parameter weight_;
  Parameter bias_;
};

}  // namespace internal

// All but `bias` are those of `WindowOptions`.
struct ConvolutionOptions {
  bool causal = false;
  int64_t dilation = 1;
  std::optional<int64_t> start = {};
  // Whether a bias is added.
  bool bias = true;
  int64_t stride = 1;
  int64_t groups = 1;
  std::optional<int64_t> padding = {};
};

// `SequenceConv` with the parameters of PyTorch's `Conv1d`: "weight" [outputs, inputs / groups,
// size] and "bias" [outputs]. Given `padding`, it equals that layer on each sequence. By default it
// pads with `size / 2 * dilation`, and keeps one row for each `stride` rows, rounded up.
class Convolution {
 public:
  Convolution(const Parameters& parameters, int64_t inputs, int64_t outputs, int64_t size,
              const ConvolutionOptions& options = {});

  // [N, inputs] with a LoD, to a row of `outputs` for each window.
  Tensor operator()(const Tensor& x) const;

 private:
  WindowOptions window_;
  internal::FilterWeights weights_;
};

// All but `bias` are those of `Window2dOptions`.
struct Convolution2dOptions {
  bool causal = false;
  Size2d stride = 1;
  Size2d dilation = 1;
  int64_t groups = 1;
  Size2d padding = 0;
  // Whether a bias is added.
  bool bias = true;
};

// PyTorch's `Conv2d` on each sequence, as a picture whose axis H is time: `SequenceConv2d` with
// "weight" [outputs, inputs / groups, time, height] and "bias" [outputs].
class Convolution2d {
 public:
  Convolution2d(const Parameters& parameters, int64_t inputs, int64_t outputs, const Size2d& size,
                const Convolution2dOptions& options = {});

  // [N, height, inputs] with a LoD, to [M, height, outputs].
  Tensor operator()(const Tensor& x) const;

 private:
  Window2dOptions window_;
  internal::FilterWeights weights_;
};

// All but `bias` are those of `TransposedOptions`. `Size` is an integer or a `Size2d`.
template <class Size>
struct TransposedConvolutionOptions {
  Size stride = 1;
  Size dilation = 1;
  int64_t groups = 1;
  Size padding = 0;
  Size output_padding = 0;
  // Whether a bias is added.
  bool bias = true;
};

// PyTorch's `ConvTranspose1d` on each sequence: `SequenceConvTransposed` with "weight" [inputs,
// outputs / groups, size] and "bias" [outputs].
class TransposedConvolution {
 public:
  TransposedConvolution(const Parameters& parameters, int64_t inputs, int64_t outputs, int64_t size,
                        const TransposedConvolutionOptions<int64_t>& options = {});

  // [N, inputs] with a LoD, to about `stride` rows of `outputs` for each.
  Tensor operator()(const Tensor& x) const;

 private:
  TransposedOptions<int64_t> window_;
  internal::FilterWeights weights_;
};

// The same for `ConvTranspose2d`, whose weight is [inputs, outputs / groups, time, height].
class TransposedConvolution2d {
 public:
  TransposedConvolution2d(const Parameters& parameters, int64_t inputs, int64_t outputs,
                          const Size2d& size,
                          const TransposedConvolutionOptions<Size2d>& options = {});

  // [N, height, inputs] with a LoD, to [M, height, outputs].
  Tensor operator()(const Tensor& x) const;

 private:
  TransposedOptions<Size2d> window_;
  internal::FilterWeights weights_;
};

}  // namespace lode
