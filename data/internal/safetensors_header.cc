#include "lode/data/internal/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "lode/data/internal/input.h"
#include "lode/framework/shape.h"

namespace lode::internal {
namespace {

constexpr int64_t kMaxLineBreaks = 1'000'000;

// Depth 1 is the list of names, 2 a tensor's fields or the metadata, and 3 a list of numbers.
class HeaderParser final : public nlohmann::json::json_sax_t {
 public:
  TensorHeader Take() { return std::move(header_); }

  bool start_object(size_t /*size*/) override {
    if (++depth_ > 2) Misplaced("a nested object");
    fields_.clear();
    return true;
  }
  bool end_object() override {
    if (depth_-- != 2 || tensor_ == nullptr) return true;
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!fields_.contains(field)) Refuse("tensor ", Quoted(name_), " has no ", field);
    }
    if (tensor_->offsets.size() != 2) Refuse("tensor ", Quoted(name_), " needs two data_offsets");
    return true;
  }
  bool start_array(size_t /*size*/) override {
    if (++depth_ != 3 || tensor_ == nullptr || field_ == "dtype") Misplaced("a nested list");
    return true;
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (header_.tensors.size() > kMaxHeaderEntries || header_.metadata.size() > kMaxHeaderEntries) {
      Refuse("the header has more than the limit of ", kMaxHeaderEntries, " entries");
    }
    if (depth_ == 1) {
      name_ = std::move(text);
      const bool is_metadata = name_ == "__metadata__";
      if (is_metadata ? std::exchange(has_metadata_, true) : header_.tensors.contains(name_)) {
        Refuse("the header names ", Quoted(name_), " twice");
      }
      tensor_ = is_metadata ? nullptr : &header_.tensors[name_];
      return true;
    }
    field_ = std::move(text);
    if (tensor_ != nullptr && field_ != "dtype" && field_ != "shape" && field_ != "data_offsets") {
      Misplaced(Text("the unknown field ", Quoted(field_)));
    }
    if (!fields_.insert(field_).second) Misplaced(Text("a second ", Quoted(field_)));
    return true;
  }
  bool string(std::string& text) override {
    if (depth_ != 2 || (tensor_ != nullptr && field_ != "dtype")) Misplaced("misplaced text");
    (tensor_ != nullptr ? tensor_->dtype : header_.metadata[field_]) = std::move(text);
    return true;
  }
  bool number_unsigned(uint64_t value) override {
    if (depth_ != 3) Misplaced("a misplaced number");
    if (!std::in_range<int64_t>(value)) Misplaced("a number that overflows");
    std::vector<int64_t>& list = field_ == "shape" ? tensor_->shape : tensor_->offsets;
    if (list.size() == Shape::kMaxRank) {
      Misplaced(Text("a ", field_, " longer than the rank limit of ", Shape::kMaxRank));
    }
    list.push_back(static_cast<int64_t>(value));
    return true;
  }
  bool null() override {
    if (depth_ != 1 || tensor_ != nullptr) Misplaced("a null");
    return true;
  }
  bool boolean(bool /*value*/) override { Misplaced("a boolean"); }
  bool number_integer(int64_t /*value*/) override { Misplaced("a negative number"); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    Misplaced("a number that is fractional or overflows");
  }
  bool binary(binary_t& /*value*/) override { Misplaced("binary data"); }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    Refuse("the header is not valid JSON, at its byte ", position);
  }

 private:
  [[noreturn]] void Misplaced(std::string_view what) const {
    Refuse("the header has ", what, " in ", Quoted(name_));
  }

  TensorHeader header_;
  int depth_ = 0;
  bool has_metadata_ = false;
  std::string name_;
  TensorEntry* tensor_ = nullptr;  // Null inside the metadata.
  std::string field_;
  std::set<std::string> fields_;
};

}  // namespace

TensorHeader ParseTensorHeader(std::string_view json) {
  if (!json.starts_with('{')) Refuse("not a safetensors file: no JSON header follows the length");
  // The JSON library would take a zero byte for the end.
  if (json.find('\0') != std::string_view::npos) Refuse("the header has a zero byte");
  // It would also spell out each of these in an error message, slowly.
  if (std::ranges::count_if(json, [](uint8_t byte) { return byte < ' '; }) > kMaxLineBreaks) {
    Refuse("the header has more line breaks and tabs than the limit of ", kMaxLineBreaks);
  }
  HeaderParser parser;
  nlohmann::json::sax_parse(json, &parser);
  return parser.Take();
}

std::string JsonString(const std::string& text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    Refuse("names and metadata must be UTF-8, and ", Quoted(text), " is not");
  }
}

}  // namespace lode::internal
