// The models of language_model.cc.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/lode.h"

namespace lode {

// A model's body maps vectors to features.
struct LstmBody {
  static constexpr int64_t kInputs = 48, kOutputs = 256;

  explicit LstmBody(const Parameters& p) : lstm(p / "lstm", kInputs, kOutputs) {}
  Tensor operator()(const Tensor& x) const { return Dropout(lstm(x).output, 0.1); }

  Lstm lstm;
};

// Residual blocks, each a norm and a `Layer` that is built with these `kSizes` after its width.
template <class Layer, int64_t... kSizes>
struct ResidualBody {
  static constexpr int64_t kInputs = 128, kOutputs = kInputs, kLayers = 2;

  explicit ResidualBody(const Parameters& p) {
    for (int i = 0; i < kLayers; ++i) layers.emplace_back(p / "layers" / i, kInputs, kSizes...);
    for (int i = 0; i <= kLayers; ++i) norms.emplace_back(p / "norms" / i, kInputs);
  }
  Tensor operator()(Tensor x) const {
    for (int i = 0; i < kLayers; ++i)
      x = x + Dropout(layers[i](Dropout(norms[i](x), 0.1)).output, 0.1);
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

  // Scores for the character after each of `ids`.
  Tensor operator()(const Tensor& ids) const { return out(body(embed(ids))); }

  Embedding embed;
  Body body;
  Linear out;
};

}  // namespace lode
