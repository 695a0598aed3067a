// Sub-words, from SentencePiece. Its header declares an `absl::string_view` of its own, so only
// llama_tokenizer.cc includes it, and nothing of Abseil.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace lode {

// What makes one throws `std::runtime_error`, with a message that starts with `name`.
class Tokenizer {
 public:
  // From the bytes of a tokenizer.model.
  Tokenizer(const std::string& name, std::string_view model);
  // From those of a tokenizer.bin of llama2.c, which has the same pieces and scores.
  static Tokenizer OfLlama2c(const std::string& name, std::string_view file);
  // Learns at most `words` pieces in Llama's way: merged pairs, and bytes for whatever is rare.
  static Tokenizer Learn(const std::string& name, std::string_view text, int64_t words);

  // The bytes of its tokenizer.model.
  std::string model() const;
  int64_t size() const;
  // The token that opens a text; and whether a token opens or closes one.
  int64_t start() const;
  bool IsBoundary(int64_t token) const;

  std::vector<int64_t> Encode(std::string_view text) const;
  // What a token adds to a text. That may be part of a character, but no control code.
  std::string TextOf(int64_t token) const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace lode
