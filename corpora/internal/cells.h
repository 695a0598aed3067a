// Cutting a line at a separator, with quotes as CSV has them. Series and tagged files share it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lode::internal {

// The first cell of a line, and what follows its separator, if it has one.
struct CutLine {
  std::string_view cell;  // As written, without the spaces around it unless it has nothing else.
  std::optional<std::string_view> rest;
  bool quote_is_open = false;  // The cell was then cut as if its quote were any other character.
};

// With `quotes`, a cell that starts with a quote may hold the separator until that is closed. A
// space as the separator stands for any run of them.
CutLine CutCell(std::string_view line, char separator, bool quotes);

// Whether this line of a quoted cell, which began on an earlier one, has its closing quote.
bool ClosesQuote(std::string_view line);

// What stands between a cell's quotes, or all of it if it is not quoted as CSV has it.
std::string_view Bare(std::string_view cell);

// What a cell stands for: without the quotes that it starts with, and with those that are doubled
// inside them made single.
std::string WithoutQuotes(std::string_view cell);

}  // namespace lode::internal
