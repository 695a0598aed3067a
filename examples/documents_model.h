// The model of documents.cc.
#pragma once

#include <cstdint>

#include "lode/lode.h"

namespace lode {

struct DocumentClassifier {
  static constexpr int64_t kWidth = 64;

  DocumentClassifier(const Parameters& p, int64_t words, int64_t classes)
      : embed(p / "embed", words, kWidth, {.stddev = 0.05}),
        over_words(p / "words", kWidth, kWidth / 2, {.bidirectional = true}),
        over_sentences(p / "sentences", 2 * kWidth, kWidth),
        out(p / "out", 3 * kWidth, classes) {}

  // Class scores for each document, from ids of document > sentence > word.
  Tensor operator()(const Tensor& documents) const {
    const Tensor words = Dropout(embed(documents), 0.5);
    // At level 0 a time step is a whole sentence, which an inner recurrence reads.
    const auto read_sentence = [&](Step& step) {
      const Tensor own = step.Input(words);
      const Tensor sentence = SequencePool(Concat({own, over_words(own).output}), Pool::kMax);
      step.Output(Concat({sentence, over_sentences(step, Dropout(sentence, 0.3))}));
    };
    const Tensor sentences = DynamicRnn(words.lod(), read_sentence, {.level = 0}).outputs[0];
    return out(Dropout(SequencePool(sentences, Pool::kMean), 0.3));
  }

  Embedding embed;
  Gru over_words;
  Gru over_sentences;
  Linear out;
};

}  // namespace lode
