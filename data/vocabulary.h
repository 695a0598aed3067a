// Tokens and their ids.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace lode {

// The tokens that a vocabulary starts with.
struct VocabularyOptions {
  // The token that stands for all unseen ones, such as "<unk>"; it gets id 0. With none, looking up
  // an unseen token throws.
  std::string unknown = {};
  // These get the next ids: a CTC blank, say, or a decoder's start and end.
  std::vector<std::string> reserved = {};
};

// Which tokens `Vocabulary::Pruned` keeps, besides the unknown and reserved ones.
struct PruneOptions {
  int64_t min_count = 1;
  int64_t max_size = INT64_MAX;  // Of the whole result. The commonest stay; in a tie, the earliest.
};

// Numbers tokens from 0 in the order of their first appearance, and counts them. Any number of
// threads may use the const members.
class Vocabulary {
 public:
  // Empty, with no unknown token.
  Vocabulary() = default;
  explicit Vocabulary(const VocabularyOptions& options);

  // Counts `token` that many more times, and returns its id.
  int64_t Add(std::string_view token, int64_t count = 1);
  // Counts each of `tokens`, and returns their ids.
  std::vector<int64_t> AddAll(absl::Span<const std::string> tokens);

  // The number of ids.
  int64_t size() const { return std::ssize(tokens_); }
  // All the tokens, by id.
  const std::vector<std::string>& tokens() const { return tokens_; }
  // The id of the unknown token, if there is one.
  std::optional<int64_t> unknown() const;

  // The token's own id, if it has one.
  std::optional<int64_t> Find(std::string_view token) const;
  // The token's id, or else the unknown token's. Throws if there is neither.
  int64_t Id(std::string_view token) const;
  std::vector<int64_t> Ids(absl::Span<const std::string> tokens) const;
  // The token that has this id, and how often it was counted. They throw if the id is out of range.
  const std::string& Token(int64_t id) const;
  std::vector<std::string> Tokens(absl::Span<const int64_t> ids) const;
  int64_t Count(int64_t id) const;

  // A copy without the rare tokens, numbered afresh in the same order.
  Vocabulary Pruned(const PruneOptions& options) const;

  // All of it as UTF-8, whatever bytes the tokens hold, for a tensor file's metadata.
  std::string Serialize() const;
  // The inverse. The text is not trusted.
  static absl::StatusOr<Vocabulary> Parse(std::string_view text);

  bool operator==(const Vocabulary&) const = default;

 private:
  std::vector<std::string> tokens_;
  std::vector<int64_t> counts_;
  std::unordered_map<std::string, int64_t> ids_;
  bool has_unknown_ = false;
  int64_t special_ = 0;  // The number of unknown and reserved tokens.
};

}  // namespace lode
