// Finding where a CSV file's table starts, and what its columns are called.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/corpora/internal/csv.h"

namespace lode::internal {

struct CsvHeader {
  char separator = 0;
  Cells names;       // As `ColumnKey` gives them; "column1" and so on if the file has no header.
  int64_t line = 0;  // 0 if it has none.
};

// A column's name as it is compared.
std::string ColumnKey(std::string_view name);

// Moves `lines` past the header: the first line that has all the `wanted` keys or, failing that,
// the widest line above the numbers. `present` says whether there is one, if the caller knows.
// Throws `FileError` if a wanted column is not there.
CsvHeader ReadCsvHeader(Lines& lines, const Cells& wanted, std::optional<bool> present,
                        char decimal_mark);

}  // namespace lode::internal
