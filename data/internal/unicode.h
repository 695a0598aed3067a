// Small steps over UTF-8 that the readers share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lode/data/internal/fields.h"

namespace lode::internal {

// What is wrong with `text`, if it is not UTF-8 that can be normalised in linear time.
std::optional<std::string> FaultInText(std::string_view text);

// `text` without white space of any script at either end.
std::string_view Trimmed(std::string_view text);

// What `Words` gives, as views.
Fields SplitWords(std::string_view text);

}  // namespace lode::internal
