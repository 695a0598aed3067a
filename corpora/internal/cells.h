// Cutting a line at a separator, with quotes as CSV has them. Series and tagged files share it.
#pragma once

#include <string>
#include <string_view>

namespace lode::internal {

// Gives the cells of a line in turn. There is at least one.
class CellCutter {
 public:
  // With `quotes`, a cell that starts with a quote may hold the separator until that is closed. A
  // space as the separator stands for any run of them.
  CellCutter(std::string_view line, char separator, bool quotes)
      : rest_(line), separator_(separator), quotes_(quotes) {}

  bool done() const { return done_; }
  // The line from the next cell on.
  std::string_view rest() const { return rest_; }
  // Whether that cell opens a quote which the line does not close. `Next` takes such a quote as any
  // other character.
  bool QuoteIsOpen() const;
  // The next cell as it is written, without the spaces around it unless it has nothing else.
  std::string_view Next();

 private:
  std::string_view rest_;
  char separator_;
  bool quotes_;
  bool done_ = false;
};

// Whether this line of a quoted cell, which began on an earlier one, has its closing quote.
bool ClosesQuote(std::string_view line);

// What stands between a cell's quotes, or all of it if it is not quoted as CSV has it.
std::string_view Bare(std::string_view cell);

// What a cell stands for: without the quotes that it starts with, and with those that are doubled
// inside them made single.
std::string WithoutQuotes(std::string_view cell);

}  // namespace lode::internal
