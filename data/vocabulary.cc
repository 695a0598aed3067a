#include "lode/data/vocabulary.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lode/data/internal/input.h"
#include "lode/data/internal/unicode.h"

namespace lode {

using internal::Quoted;
using internal::RefuseLine;
using internal::Require;

namespace {

constexpr std::string_view kWho = "Vocabulary";

void RequireId(int64_t id, int64_t size) {
  Require(id >= 0 && id < size, kWho, "there is no id ", id, " among ", size, " tokens");
}

}  // namespace

Vocabulary::Vocabulary(const VocabularyOptions& options) : has_unknown_(!options.unknown.empty()) {
  if (has_unknown_) Add(options.unknown, 0);
  for (const std::string& token : options.reserved) {
    Require(!Find(token), kWho, Quoted(token), " is reserved twice");
    Add(token, 0);
  }
  special_ = size();
}

int64_t Vocabulary::Add(std::string_view token, int64_t count) {
  Require(count >= 0, kWho, "the count ", count, " is negative");
  const auto [entry, added] = ids_.try_emplace(std::string(token), size());
  if (added) {
    tokens_.emplace_back(token);
    counts_.push_back(0);
  }
  int64_t& total = counts_[entry->second];
  total += std::min(count, INT64_MAX - total);
  return entry->second;
}

std::vector<int64_t> Vocabulary::AddAll(absl::Span<const std::string> tokens) {
  std::vector<int64_t> ids(tokens.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = Add(tokens[i]);
  return ids;
}

std::optional<int64_t> Vocabulary::unknown() const {
  return has_unknown_ ? std::optional<int64_t>(0) : std::nullopt;
}

std::optional<int64_t> Vocabulary::Find(std::string_view token) const {
  const auto found = ids_.find(std::string(token));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int64_t Vocabulary::Id(std::string_view token) const {
  const std::optional<int64_t> id = Find(token);
  if (!id && !has_unknown_) {
    internal::Fail(kWho, Quoted(token), " is unseen, and there is no unknown token");
  }
  return id.value_or(0);
}

std::vector<int64_t> Vocabulary::Ids(absl::Span<const std::string> tokens) const {
  std::vector<int64_t> ids(tokens.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = Id(tokens[i]);
  return ids;
}

const std::string& Vocabulary::Token(int64_t id) const {
  RequireId(id, size());
  return tokens_[id];
}

std::vector<std::string> Vocabulary::Tokens(absl::Span<const int64_t> ids) const {
  std::vector<std::string> tokens(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) tokens[i] = Token(ids[i]);
  return tokens;
}

int64_t Vocabulary::Count(int64_t id) const {
  RequireId(id, size());
  return counts_[id];
}

Vocabulary Vocabulary::Pruned(const PruneOptions& options) const {
  Require(options.max_size >= special_, kWho, "max_size ", options.max_size,
          " leaves no room for the ", special_, " unknown and reserved tokens");
  std::vector<int64_t> kept;
  for (int64_t id = 0; id < size(); ++id) {
    if (id < special_ || counts_[id] >= options.min_count) kept.push_back(id);
  }
  std::stable_sort(kept.begin() + special_, kept.end(),
                   [&](int64_t a, int64_t b) { return counts_[a] > counts_[b]; });
  kept.resize(std::min<int64_t>(std::ssize(kept), options.max_size));
  std::ranges::sort(kept);

  Vocabulary pruned;
  pruned.has_unknown_ = has_unknown_;
  pruned.special_ = special_;
  for (const int64_t id : kept) pruned.Add(tokens_[id], counts_[id]);
  return pruned;
}

// A line for each token: "<count> <token>" with C's escapes, after "?" if it is the unknown one and
// "!" if it is reserved.
std::string Vocabulary::Serialize() const {
  std::string text;
  for (int64_t id = 0; id < size(); ++id) {
    if (id < special_) text += id == unknown() ? '?' : '!';
    const auto escape = internal::FaultInText(tokens_[id]) ? absl::CEscape : absl::Utf8SafeCEscape;
    absl::StrAppend(&text, counts_[id], " ", escape(tokens_[id]), "\n");
  }
  return text;
}

absl::StatusOr<Vocabulary> Vocabulary::Parse(std::string_view text) {
  Vocabulary parsed;
  const absl::Status status = internal::Guard("vocabulary", [&] {
    const absl::string_view all(text.data(), text.size());
    for (absl::string_view line : absl::StrSplit(all, '\n', absl::SkipEmpty())) {
      const int64_t id = parsed.size();
      if (id == 0) parsed.has_unknown_ = absl::ConsumePrefix(&line, "?");
      if (id == parsed.unknown() || (id == parsed.special_ && absl::ConsumePrefix(&line, "!"))) {
        ++parsed.special_;
      }
      const size_t space = line.find(' ');
      int64_t count = 0;
      std::string token;
      if (space == absl::string_view::npos || !absl::SimpleAtoi(line.substr(0, space), &count) ||
          count < 0 || !absl::CUnescape(line.substr(space + 1), &token)) {
        RefuseLine(id + 1, Quoted({line.data(), line.size()}), " is not a count and a token");
      }
      if (parsed.Add(token, count) != id) RefuseLine(id + 1, Quoted(token), " is listed twice");
    }
  });
  if (!status.ok()) return status;
  return parsed;
}

}  // namespace lode
