// The models of language_model.cc.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lode/lode.h"

namespace lode {

// Each layer's memories, as "<layer>.h<number>" and "<layer>.c<number>", which a checkpoint can
// hold.
using States = TensorMap;

inline RecurrentState StateOf(const States& states, int layer) {
  RecurrentState state;
  const auto take = [&](const char* kind, std::vector<Tensor>& memories) {
    const auto next = [&] { return absl::StrCat(layer, kind, memories.size()); };
    while (states.contains(next())) memories.push_back(states.at(next()));
  };
  take(".h", state.h);
  take(".c", state.c);
  return state;
}

inline void SetState(States& states, int layer, const RecurrentState& state) {
  for (size_t i = 0; i < state.h.size(); ++i) states[absl::StrCat(layer, ".h", i)] = state.h[i];
  for (size_t i = 0; i < state.c.size(); ++i) states[absl::StrCat(layer, ".c", i)] = state.c[i];
}

// A model's body maps vectors to features. `run(layer, number, x)` calls one of its layers, on
// whole sequences or on one step, so that training and sampling share the body.
struct LstmBody {
  static constexpr int64_t kInputs = 48, kOutputs = 256, kEpochs = 5;

  explicit LstmBody(const Parameters& p) : lstm(p / "lstm", kInputs, kOutputs) {}
  Tensor operator()(const Tensor& x, const auto& run) const {
    return Dropout(run(lstm, 0, x), 0.1);
  }

  Lstm lstm;
};

// Residual blocks, each a norm and a `Layer` that is built with these `kSizes` after its width.
template <class Layer, int64_t... kSizes>
struct ResidualBody {
  static constexpr int64_t kInputs = 128, kOutputs = kInputs, kLayers = 2, kEpochs = 5;

  explicit ResidualBody(const Parameters& p) {
    for (int i = 0; i < kLayers; ++i) layers.emplace_back(p / "layers" / i, kInputs, kSizes...);
    for (int i = 0; i <= kLayers; ++i) norms.emplace_back(p / "norms" / i, kInputs);
  }
  Tensor operator()(Tensor x, const auto& run) const {
    for (int i = 0; i < kLayers; ++i)
      x = x + Dropout(run(layers[i], i, Dropout(norms[i](x), 0.1)), 0.1);
    return norms.back()(x);
  }

  std::vector<Layer> layers;
  std::vector<RmsNormalization> norms;
};

template <class Body>
struct LanguageModel {
  LanguageModel(const Parameters& p, int64_t characters)
      : embed(p / "embed", characters, Body::kInputs),
        body(p),
        out(p / "out", Body::kOutputs, characters) {}

  // Scores for the character after each of `ids`. It starts from `states`, and leaves them ready
  // for the text that follows.
  Tensor operator()(const Tensor& ids, States& states) const {
    const auto run = [&](const auto& layer, int number, const Tensor& x) {
      const RecurrentResult result = layer(x, StateOf(states, number));
      SetState(states, number, result.state);
      return result.output;
    };
    return out(body(embed(ids), run));
  }

  // The same from the start of a text.
  Tensor operator()(const Tensor& ids) const {
    States states;
    return (*this)(ids, states);
  }

  Embedding embed;
  Body body;
  Linear out;
};

}  // namespace lode
