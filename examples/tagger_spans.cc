#include "examples/tagger_spans.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lode/data/vocabulary.h"
#include "lode/framework/log.h"
#include "lode/ops/tag_rules.h"
#include "lode/train/metrics.h"

namespace lode::tagger {

using absl::StrCat;
using internal::ParseSpanTag;

void ReportOddTags(const std::string& path, const std::vector<TaggedSentence>& sentences) {
  constexpr size_t kMostNamed = 20;
  TagScore own;
  Vocabulary odd;
  std::vector<int64_t> lines;  // Where each odd tag first stands.
  for (const TaggedSentence& sentence : sentences) {
    own.Add(sentence.tags, sentence.tags);
    for (int64_t at = 0; at < sentence.size(); ++at) {
      if (!ParseSpanTag(sentence.tags[at]) && odd.Add(sentence.tags[at]) == std::ssize(lines)) {
        lines.push_back(sentence.lines[at]);
      }
    }
  }
  if (!own.has_spans()) {
    LogInfo(StrCat(path, ": there is no F1, since ",
                   lines.empty() ? "every tag is O"
                                 : StrCat("tags such as \"", odd.Token(0), "\" mark no spans"),
                   "; those that do are like B-X and I-X, or X-B and X-I"));
    return;
  }
  for (size_t id = 0; id < std::min(lines.size(), kMostNamed); ++id) {
    LogWarning(StrCat(path, ":", lines[id], ": the tag \"", odd.tokens()[id],
                      "\" is not one of BIO or BIOES, unlike most. F1 takes it for O, and a model "
                      "that learns it is held to no rules"));
  }
  if (lines.size() > kMostNamed) {
    LogWarning(StrCat(path, ": and so for ", lines.size() - kMostNamed, " more tags"));
  }
}

std::string SettleScheme(const std::string& path, std::vector<TaggedSentence>& sentences) {
  Vocabulary tags;
  for (const TaggedSentence& sentence : sentences) tags.AddAll(sentence.tags);
  const std::optional<SpanScheme> scheme = SpanSchemeOf(tags.tokens());
  if (!scheme) return "none";
  const bool bio = scheme == SpanScheme::kBio;
  const TagRules rules = bio ? TagRules::Bio(tags.tokens()) : TagRules::Bioes(tags.tokens());
  std::vector<std::pair<TaggedSentence*, int64_t>> faults;
  size_t starts = 0;
  for (TaggedSentence& sentence : sentences) {
    int64_t from = TagRules::kEdge;
    for (int64_t at = 0; at <= sentence.size(); ++at) {
      const int64_t to = at < sentence.size() ? tags.Id(sentence.tags[at]) : TagRules::kEdge;
      if (to != TagRules::kEdge && ParseSpanTag(sentence.tags[at])->role == 'B') ++starts;
      if (!rules.Allows(std::exchange(from, to), to)) {
        faults.emplace_back(&sentence, std::min(at, sentence.size() - 1));
      }
    }
  }
  if (faults.empty()) return bio ? "bio" : "bioes";
  const bool mend = bio && faults.size() < starts;
  LogWarning(
      StrCat(path, ":", faults[0].first->lines[faults[0].second], ": this tag, of ", faults.size(),
             " in all, breaks the rules of ", bio ? "BIO" : "BIOES",
             mend ? "; each is read as the start of a span" : ", so any tag may follow any"));
  if (!mend) return "none";
  for (const auto& [sentence, at] : faults) {
    std::string& tag = sentence->tags[at];
    tag[ParseSpanTag(tag)->role_at] = 'B';
  }
  return "bio";
}

}  // namespace lode::tagger
