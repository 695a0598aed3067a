#include "lode/corpora/internal/cells.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

namespace lode::internal {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t LeadingSpaces(std::string_view text) {
  return std::min(text.find_first_not_of(' '), text.size());
}

// The first quote from `first` on that is not doubled.
size_t LoneQuote(std::string_view text, size_t first) {
  size_t at = text.find('"', first);
  while (at != kNowhere && text.substr(at).starts_with("\"\"")) at = text.find('"', at + 2);
  return at;
}

// Where the quote that opens `text` is closed, if it has such a pair.
size_t ClosingQuote(std::string_view text) {
  return text.starts_with('"') ? LoneQuote(text, 1) : kNowhere;
}

}  // namespace

bool CellCutter::QuoteIsOpen() const {
  const std::string_view cell = rest_.substr(LeadingSpaces(rest_));
  return quotes_ && cell.starts_with('"') && ClosingQuote(cell) == kNowhere;
}

std::string_view CellCutter::Next() {
  const size_t start = LeadingSpaces(rest_);
  const size_t closed = quotes_ ? ClosingQuote(rest_.substr(start)) : kNowhere;
  const size_t end = rest_.find(separator_, closed == kNowhere ? start : start + closed);
  const std::string_view cell = rest_.substr(0, end);
  done_ = end == kNowhere;
  rest_.remove_prefix(done_ ? rest_.size() : end + 1);
  return start < cell.size() ? cell.substr(start, cell.find_last_not_of(' ') + 1 - start) : cell;
}

bool ClosesQuote(std::string_view line) { return LoneQuote(line, 0) != kNowhere; }

std::string_view Bare(std::string_view cell) {
  const bool quoted = cell.size() > 1 && ClosingQuote(cell) == cell.size() - 1;
  return quoted ? cell.substr(1, cell.size() - 2) : cell;
}

std::string WithoutQuotes(std::string_view cell) {
  const size_t closed = ClosingQuote(cell);
  if (closed == kNowhere) return std::string(cell);
  std::string text(cell.substr(1, closed - 1));
  if (text.find('"') != kNowhere) absl::StrReplaceAll({{"\"\"", "\""}}, &text);
  return text.append(cell.substr(closed + 1));
}

}  // namespace lode::internal
