// The model of transduce.cc.
#pragma once

#include <cstdint>

#include "lode/lode.h"

namespace lode {

struct Transducer {
  static constexpr int64_t kWidth = 192;

  Transducer(const Parameters& p, int64_t letter_count, int64_t phone_count)
      : letters(p / "letters", letter_count, 48),
        encoder(p / "encoder", 48, kWidth / 2, {.layers = 2, .bidirectional = true}),
        phones(p / "phones", phone_count, 48),
        decoder(p / "decoder", 48, kWidth),
        combine(p / "combine", 2 * kWidth, kWidth),
        out(p / "out", kWidth, phone_count) {}

  // Reads the words, and returns the decoder's cell for them. Training and search both use it.
  DecoderCell Read(const Tensor& words) const {
    return [this, encoded = encoder(letters(words))](Step& step, const Tensor& previous) {
      const StepMemory h = step.Memory(encoded.final);
      const StepMemory c = step.Memory(kWidth);
      const LstmCell::State next = decoder(phones(previous), h.previous(), c.previous());
      h.Update(next.h);
      c.Update(next.c);
      const Tensor spelling = step.StaticSequence(encoded.output);
      const Tensor context = Attention(next.h, spelling, spelling, {.scale = 0.5});
      return out(Tanh(combine(Concat({next.h, context}))));
    };
  }

  // With teacher forcing: scores for the phone after each of `previous`.
  Tensor operator()(const Tensor& words, const Tensor& previous) const {
    const DecoderCell cell = Read(words);
    const auto function = [&](Step& step) { step.Output(cell(step, step.Input(previous))); };
    return DynamicRnn(previous.lod(), function).outputs[0];
  }

  Embedding letters;
  Lstm encoder;
  Embedding phones;
  LstmCell decoder;
  Linear combine;
  Linear out;
};

}  // namespace lode
