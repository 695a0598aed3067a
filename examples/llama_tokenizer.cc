#include "examples/llama_tokenizer.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <cctype>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

namespace lode {
namespace {

// What stands for a space in a piece.
constexpr std::string_view kSpace = "▁";

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// The fields of a protocol buffer. SentencePiece does not install the classes of its own.
std::string Varint(size_t value) {
  const auto low = static_cast<char>(value % 128);
  return value < 128 ? std::string(1, low) : static_cast<char>(low | 128) + Varint(value / 128);
}
std::string Number(size_t field, size_t value) { return Varint(8 * field) + Varint(value); }
std::string Float(size_t field, std::string_view bytes) {
  return Varint(8 * field + 5).append(bytes);
}
std::string Bytes(size_t field, const std::string& bytes) {
  return Varint(8 * field + 2) + Varint(bytes.size()) + bytes;
}

class Lines : public sentencepiece::SentenceIterator {
 public:
  explicit Lines(std::string_view text) : text_{std::string(text)} { std::getline(text_, line_); }

  bool done() const override { return text_.fail(); }
  void Next() override { std::getline(text_, line_); }
  const std::string& value() const override { return line_; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  std::istringstream text_;
  std::string line_;
};

}  // namespace

Tokenizer::Tokenizer(const std::string& name, std::string_view model)
    : processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (!processor_->LoadFromSerializedProto({model.data(), model.size()}).ok())
    throw std::runtime_error(name + ": not a model of SentencePiece, or a damaged one");
  if (start() < 0) throw std::runtime_error(name + ": has no piece that opens a text");
}

// After the longest piece's length come, for each piece, its score, its length and its text. The
// first three are the unknown word, the start and the end, and the next 256 the bytes.
Tokenizer Tokenizer::OfLlama2c(const std::string& name, std::string_view file) {
  const auto take = [&](size_t count) {
    if (count > file.size())
      throw std::runtime_error(name + ": not a tokenizer of llama2.c, or one that is cut short");
    const std::string_view bytes = file.substr(0, count);
    file.remove_prefix(count);
    return bytes;
  };
  enum Type : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6 };
  std::string model;
  take(4);
  for (int id = 0; id < 259 || !file.empty(); ++id) {
    const std::string_view score = take(4);
    uint32_t length = 0;
    std::memcpy(&length, take(4).data(), 4);
    const std::string piece = Replaced(std::string(take(length)), " ", kSpace);
    const Type type = id == 0 ? kUnknown : id < 3 ? kControl : id < 259 ? kByte : kNormal;
    model += Bytes(1, Bytes(1, type == kControl ? Replaced(piece, "\n", "") : piece) +
                          Float(2, score) + Number(3, type));
  }
  const std::string pairs_with_bytes = Number(3, 2) + Number(35, 1);
  const std::string keeps_spaces = Bytes(1, "identity") + Number(4, 0);
  return {name, model + Bytes(2, pairs_with_bytes) + Bytes(3, keeps_spaces)};
}

Tokenizer Tokenizer::Learn(const std::string& name, std::string_view text, int64_t words) {
  const std::unordered_map<std::string, std::string> settings = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(words)},
      {"hard_vocab_limit", "false"},
      {"byte_fallback", "true"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"max_sentence_length", "1073741824"},
      {"minloglevel", "2"}};
  Lines lines(text);
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &lines, &model);
  if (!status.ok())
    throw std::runtime_error(name + ": cannot learn its sub-words: " + status.ToString());
  return {name, model};
}

std::string Tokenizer::model() const { return processor_->serialized_model_proto(); }
int64_t Tokenizer::size() const { return processor_->GetPieceSize(); }
int64_t Tokenizer::start() const { return processor_->bos_id(); }

bool Tokenizer::IsBoundary(int64_t token) const {
  return token == start() || token == processor_->eos_id();
}

std::vector<int64_t> Tokenizer::Encode(std::string_view text) const {
  const std::vector<int> ids = processor_->EncodeAsIds({text.data(), text.size()});
  return {ids.begin(), ids.end()};
}

std::string Tokenizer::TextOf(int64_t token) const {
  const auto id = static_cast<int>(token);
  if (token >= size() || processor_->IsControl(id)) return "";
  const std::string piece(processor_->IdToPiece(id));
  // A byte's piece is "<0x0A>".
  std::string text =
      processor_->IsByte(id)
          ? std::string(1, static_cast<char>(std::stoi(piece.substr(3), nullptr, 16)))
          : Replaced(piece, kSpace, " ");
  std::erase_if(text, [](uint8_t c) { return std::iscntrl(c) != 0 && c != '\n' && c != '\t'; });
  return text;
}

}  // namespace lode
