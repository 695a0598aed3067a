// Which release this is.
#pragma once

#include <string_view>

namespace lode {

// "major.minor.patch". The package's CMake and pkg-config files take it from this line.
inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace lode
