// What the tagger makes of tags that mark spans, as BIO and BIOES do.
#pragma once

#include <string>
#include <vector>

#include "lode/corpora/tagged_file.h"

namespace lode::tagger {

// Logs why the tags of the file at `path` give no F1, or else names those that mark no span.
void ReportOddTags(const std::string& path, const std::vector<TaggedSentence>& sentences);

// The scheme whose rules the sentences keep: "bio", "bioes" or "none". In BIO, the odd span that
// starts with "I-" is mended. Where most do, the file is in IOB1, which has no such rule.
std::string SettleScheme(const std::string& path, std::vector<TaggedSentence>& sentences);

}  // namespace lode::tagger
