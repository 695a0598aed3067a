// The exception for misuse.
#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lode {

// Thrown for a mistake in a call: shapes, LoDs, indices, dtypes. The message opens with the name of
// the op and gives the cause. Nothing has been recorded, so the tape stays usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace internal {

// Joins anything that can be streamed, whatever locale the host has set: files are written with it.
template <class... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

// Throws "<who>: <parts>".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(std::string_view who, const Parts&... parts) {
  throw Error(Text(who, ": ", parts...));
}

// Throws "<who>: <parts>" unless `condition` holds.
template <class... Parts>
void Require(bool condition, std::string_view who, const Parts&... parts) {
  if (!condition) Fail(who, parts...);
}

}  // namespace internal
}  // namespace lode
