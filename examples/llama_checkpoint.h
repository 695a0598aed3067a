// The files that a Llama comes in.
#pragma once

#include <optional>
#include <string>

#include "examples/llama_model.h"
#include "examples/llama_tokenizer.h"

namespace lode {

struct LlamaCheckpoint {
  LlamaConfig config;
  TensorMap weights;  // With Hugging Face's names.
  std::optional<Tokenizer> tokenizer = {};
};

// Reads a folder as Hugging Face saves it, a .bin file of llama2.c, or a model file that has
// `MetadataOf`. Throws with the file and the cause.
LlamaCheckpoint ReadLlama(const std::string& path);

// Reads a tokenizer.model, or a .bin file of llama2.c.
Tokenizer ReadTokenizer(const std::string& path);

// What a model file needs besides its weights.
Metadata MetadataOf(const LlamaConfig& config, const Tokenizer& tokenizer);

}  // namespace lode
