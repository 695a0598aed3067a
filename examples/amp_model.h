// The WaveNet of Neural Amp Modeler. Training, playing and the saved function all run this code.
#pragma once

#include <cstdint>
#include <functional>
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
        layers.push_back(
            {Convolution(own / "conv", width, wide, size, {.causal = true, .dilation = dilation}),
             Linear(own / "dry", 1, wide, {.bias = false}), Linear(own / "out", width, width),
             activation});
        history_ += (size - 1) * dilation;
      }
      stacks_.push_back({in, layers, shape.gated,
                         Convolution(scope / "head", width, shape.head_outputs, shape.head_size,
                                     {.causal = true, .bias = shape.head_bias})});
      history_ += shape.head_size - 1;
    }
  }

  // Sequences of samples [N, 1] to the same.
  Tensor operator()(const Tensor& dry) const {
    Tensor x = dry;
    Tensor head;
    for (const Stack& stack : stacks_) {
      x = stack.in(x);
      for (const Layer& layer : stack.layers) {
        const Tensor sum = layer.conv(x) + layer.dry(dry);
        const Tensor z = stack.gated
                             ? layer.activation(Split(sum, 2)[0]) * Sigmoid(Split(sum, 2)[1])
                             : layer.activation(sum);
        head = head.defined() ? head + z : z;
        x = x + layer.out(z);
      }
      head = stack.head(head);
    }
    return head * scale_;
  }

  // How many earlier samples each one depends on.
  int64_t history() const { return history_; }

 private:
  struct Layer {
    Convolution conv;
    Linear dry;
    Linear out;
    std::function<Tensor(const Tensor&)> activation;
  };
  struct Stack {
    Linear in;
    std::vector<Layer> layers;
    bool gated;
    Convolution head;
  };

  std::vector<Stack> stacks_;
  double scale_;
  int64_t history_ = 0;
};

}  // namespace lode
