#include "lode/corpora/internal/cells.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

namespace lode::internal {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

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

CutLine CutCell(std::string_view line, char separator, bool quotes) {
  const size_t start = std::min(line.find_first_not_of(' '), line.size());
  const bool quoted = quotes && line.substr(start).starts_with('"');
  const size_t closed = quoted ? LoneQuote(line, start + 1) : start;
  const size_t end = line.find(separator, closed == kNowhere ? start : closed);
  CutLine cut = {.cell = line.substr(0, end), .quote_is_open = closed == kNowhere};
  if (start < cut.cell.size())
    cut.cell = cut.cell.substr(start, cut.cell.find_last_not_of(' ') + 1 - start);
  if (end != kNowhere) cut.rest = line.substr(end + 1);
  return cut;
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
