// Pretrained word vectors.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lode/data/vocabulary.h"
#include "lode/framework/tensor.h"

namespace lode {

// Row `words.Id(word)` of `vectors` is the word's vector.
struct WordVectors {
  Vocabulary words;  // In the file's order, with no unknown token.
  Tensor vectors;    // Float32, [words, width].
};

// Which words `ReadWordVectors` keeps. The rest take no memory, but their lines are still checked.
struct WordVectorOptions {
  std::function<bool(std::string_view word)> keep = {};  // By default, all.
  int64_t max_words = INT64_MAX;                         // Reading stops once this many are kept.
};

// Reads a word and its numbers from each line, as GloVe writes them, or word2vec and fastText after
// a line with the count and the width; or word2vec's binary form. A word may hold spaces and
// numbers. If one repeats, the first is kept. One that is not UTF-8 is left out, with a warning.
absl::StatusOr<WordVectors> ReadWordVectors(const std::string& path,
                                            const WordVectorOptions& options = {});

}  // namespace lode
