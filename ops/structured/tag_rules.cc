#include "lode/ops/tag_rules.h"

#include "lode/framework/error.h"

namespace lode {

using internal::Require;
using internal::SpanTag;

namespace {

TagRules SpanRules(absl::Span<const std::string> names, bool marks_ends) {
  std::vector<SpanTag> tags = {SpanTag{}};  // The edge, which behaves as "O".
  for (const std::string& name : names) {
    const std::optional<SpanTag> tag = internal::ParseSpanTag(name);
    Require(tag && (marks_ends || tag->open() || tag->role == 'O'), "TagRules", '"', name,
            "\" is not a ", marks_ends ? "BIOES" : "BIO", " tag");
    tags.push_back(tag.value_or(SpanTag{}));
  }
  TagRules rules(std::ssize(names));
  for (int64_t from = 0; from < std::ssize(tags); ++from) {
    for (int64_t to = 0; to < std::ssize(tags); ++to) {
      const bool must_continue = tags[to].inner() || (marks_ends && tags[from].open());
      if (must_continue && !tags[to].Continues(tags[from])) rules.Forbid(from - 1, to - 1);
    }
  }
  return rules;
}

}  // namespace

TagRules::TagRules(int64_t tags) : tags_(tags) {
  Require(tags > 0 && tags < INT32_MAX, "TagRules", "there cannot be ", tags, " tags");
  forbidden_.resize((tags + 1) * (tags + 1));
}

TagRules TagRules::Bio(absl::Span<const std::string> names) { return SpanRules(names, false); }

TagRules TagRules::Bioes(absl::Span<const std::string> names) { return SpanRules(names, true); }

size_t TagRules::Index(int64_t from, int64_t to) const {
  Require(tags_ > 0 && from >= kEdge && from < tags_ && to >= kEdge && to < tags_, "TagRules",
          "the transition from ", from, " to ", to, " is out of range for ", tags_, " tags");
  return (from + 1) * (tags_ + 1) + to + 1;
}

void TagRules::Forbid(int64_t from, int64_t to) { forbidden_[Index(from, to)] = true; }

bool TagRules::Allows(int64_t from, int64_t to) const {
  return tags_ == 0 || !forbidden_[Index(from, to)];
}

std::optional<SpanScheme> SpanSchemeOf(absl::Span<const std::string> names) {
  bool opens = false;
  bool closes = false;
  for (const std::string& name : names) {
    const std::optional<SpanTag> tag = internal::ParseSpanTag(name);
    if (!tag) return std::nullopt;
    opens |= tag->open();
    closes |= !tag->open() && tag->role != 'O';
  }
  if (!opens) return std::nullopt;
  return closes ? SpanScheme::kBioes : SpanScheme::kBio;
}

std::optional<SpanTag> internal::ParseSpanTag(std::string_view name) {
  constexpr std::string_view kSpellings = "BIESLUM";
  constexpr std::string_view kRoles = "BIESESI";
  if (name == "O") return SpanTag{};
  if (name.empty()) return std::nullopt;
  const auto joins = [&](size_t at) { return name[at] == '-' || name[at] == '_'; };
  if (const size_t role = kSpellings.find(name[0]); role != std::string_view::npos) {
    if (name.size() == 1) return SpanTag{kRoles[role]};
    if (joins(1)) return SpanTag{kRoles[role], name.substr(2)};
  }
  const size_t last = name.size() - 1;
  const size_t role = kSpellings.find(name[last]);
  if (role == std::string_view::npos || last < 2 || !joins(last - 1)) return std::nullopt;
  return SpanTag{kRoles[role], name.substr(0, last - 1), last};
}

}  // namespace lode
