// The WaveNet of Neural Amp Modeler. Training, playing and the saved function all run this code.
#pragma once

#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "lode/lode.h"

namespace lode {

// Residual layers of one width, and a head on the sum of their activations.
struct StackShape {
  struct Layer {
    int64_t size;
    int64_t dilation;
    std::function<Tensor(const Tensor&)> activation;
  };

  int64_t inputs;
  int64_t channels;
  std::vector<Layer> layers;
  bool gated;
  int64_t head_outputs;
  int64_t head_size;
  bool head_bias;
};

// A signal, as its difference from the row [1, width] that it rests at when the input is silent.
struct Swing {
  Tensor difference;
  Tensor rest;
};

// A causal convolution that takes its input to have been at rest before it began. Plain zeros there
// would be heard as a click.
class RestingConvolution {
 public:
  RestingConvolution(const Parameters& p, int64_t inputs, int64_t outputs, int64_t size,
                     int64_t dilation, bool bias)
      : dilation_(dilation) {
    const Convolution declared(p, inputs, outputs, size, {.bias = bias});
    weight_ = p.Get("weight");
    if (bias) bias_ = p.Get("bias");
  }

  // The result, and the row that it rests at.
  std::pair<Tensor, Tensor> operator()(const Swing& x) const {
    const Tensor rest = Affine(x.rest, Sum(weight_, 2), bias_.defined() ? bias_.value() : Tensor());
    return {SequenceConv(x.difference, weight_, Squeeze(rest, 0),
                         {.causal = true, .dilation = dilation_}),
            rest};
  }

 private:
  int64_t dilation_;
  Parameter weight_;
  Parameter bias_;
};

class WaveNet {
 public:
  // Declares the parameters in the order of a .nam file's weights.
  WaveNet(const Parameters& p, const std::vector<StackShape>& shapes, double scale)
      : scale_(scale) {
    for (const StackShape& shape : shapes) {
      const Parameters scope = p / stacks_.size();
      const int64_t width = shape.channels;
      const int64_t wide = shape.gated ? 2 * width : width;
      const Linear in(scope / "in", shape.inputs, width, {.bias = false});
      std::vector<Layer> layers;
      for (const auto& [size, dilation, activation] : shape.layers) {
        const Parameters own = scope / layers.size();
        layers.push_back({{own / "conv", width, wide, size, dilation, /*bias=*/true},
                          Linear(own / "dry", 1, wide, {.bias = false}),
                          Linear(own / "out", width, width),
                          activation});
        history_ += (size - 1) * dilation;
      }
      stacks_.push_back({in,
                         layers,
                         shape.gated,
                         {scope / "head", width, shape.head_outputs, shape.head_size,
                          /*dilation=*/1, shape.head_bias}});
      history_ += shape.head_size - 1;
    }
  }

  // Sequences of samples [N, 1] to the same, as if silence had come before each. The rows at rest
  // depend on the weights alone, so a stream computes them once.
  Tensor operator()(const Tensor& dry) const {
    Swing x = {dry, Tensor::Zeros({1, 1})};
    Tensor head;
    Tensor head_rest;
    for (const Stack& stack : stacks_) {
      x = {stack.in(x.difference), stack.in(x.rest)};
      for (const Layer& layer : stack.layers) {
        const auto activate = [&](const Tensor& sum) {
          if (!stack.gated) return layer.activation(sum);
          return layer.activation(Split(sum, 2)[0]) * Sigmoid(Split(sum, 2)[1]);
        };
        const auto [sum, sum_rest] = layer.conv(x);
        const Tensor z = activate(sum + layer.dry(dry));
        const Tensor z_rest = activate(sum_rest);
        head = head.defined() ? head + z : z;
        head_rest = head_rest.defined() ? head_rest + z_rest : z_rest;
        const Tensor out_rest = Squeeze(Affine(z_rest, layer.out.weight()), 0);
        x = {x.difference + Affine(z, layer.out.weight(), -out_rest),
             x.rest + out_rest + layer.out.bias()};
      }
      std::tie(head, head_rest) = stack.head({head - head_rest, head_rest});
    }
    return head * scale_;
  }

  // How many earlier samples each one depends on.
  int64_t history() const { return history_; }

 private:
  struct Layer {
    RestingConvolution conv;
    Linear dry;
    Linear out;
    std::function<Tensor(const Tensor&)> activation;
  };
  struct Stack {
    Linear in;
    std::vector<Layer> layers;
    bool gated;
    RestingConvolution head;
  };

  std::vector<Stack> stacks_;
  double scale_;
  int64_t history_ = 0;
};

}  // namespace lode
