// A layer whose memory is a small network that learns as it reads: test-time training, after Sun et
// al. 2024, with a rate of forgetting that keeps it bounded on a text of any length.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "lode/lode.h"

namespace lode {

// At each step, each head's network takes one gradient step towards giving the value for the key,
// and then answers the query. Training the layer goes through those gradient steps.
class TestTimeTraining {
 public:
  TestTimeTraining(const Parameters& p, int64_t width, int64_t heads)
      : heads_(heads),
        size_(width / heads),
        now_(p / "now", width, 3 * width),
        before_(p / "before", width, 3 * width, {.bias = false}),
        rates_(p / "rates", width, 2 * heads),
        gate_(p / "gate", width, width),
        features_(p / "features", size_, size_, {.weight_init = init::Normal()}),
        norm_(p / "norm", size_),
        out_(p / "out", width, width) {}

  RecurrentResult operator()(const Tensor& x) const {
    const auto function = [&](Step& step) { step.Output(Learn(step, step.Input(x))); };
    return {.output = DynamicRnn(x.lod(), function).outputs[0]};
  }

 private:
  // One time step. The memories are both layers of the networks, and what the last row left.
  Tensor Learn(Step& step, const Tensor& x) const {
    const StepMemory first = step.Memory({heads_, size_, size_});
    const StepMemory second = step.Memory({heads_, size_, size_});
    const StepMemory last = step.Memory(3 * heads_ * size_);
    last.Update(before_(x));

    const std::vector<Tensor> parts = Split(now_(x) + last.previous(), 3);
    const Tensor query = UnitNormalize(ByHead(parts[0]));
    const Tensor key = UnitNormalize(ByHead(parts[1]));
    const std::vector<Tensor> rates = Split(rates_(x), 2);
    const Tensor keep = Reshape(Sigmoid(rates[0] + 2), {-1, heads_, 1, 1});
    const Tensor learn = Unsqueeze(Sigmoid(rates[1]) / 2, 2);

    const auto loss = [&](const std::vector<Tensor>& weights) {
      return learn * Pow(Answer(weights, key) - ByHead(parts[2]), 2);
    };
    std::vector<Tensor> weights = {keep * first.previous(), keep * second.previous()};
    const std::vector<Tensor> gradients = Grad(loss, weights);
    first.Update(weights[0] = weights[0] - gradients[0]);
    second.Update(weights[1] = weights[1] - gradients[1]);

    return out_(Reshape(norm_(Answer(weights, query)), {-1, heads_ * size_}) * Silu(gate_(x)));
  }

  Tensor ByHead(const Tensor& x) const { return Reshape(x, {-1, heads_, size_}); }

  // The inner network. Its first layer is a change to features that all sequences share. The
  // hidden vector is shorter than 1, so a step cannot overshoot in the second.
  Tensor Answer(const std::vector<Tensor>& weights, const Tensor& x) const {
    const Tensor hidden = Tanh(features_(x) + Einsum("bhi,bhio->bho", x, weights[0]));
    return Einsum("bhi,bhio->bho", hidden / std::sqrt(size_), weights[1]);
  }

  int64_t heads_, size_;
  Linear now_, before_, rates_, gate_, features_;
  RmsNormalization norm_;
  Linear out_;
};

}  // namespace lode
