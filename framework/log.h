// Where Lode's log lines go.
#pragma once

#include <memory>
#include <string_view>

namespace spdlog {
class logger;
}

namespace lode {

// Sends Lode's lines to `logger`; null restores the default, which writes to standard error. Lode
// never touches spdlog's own default logger or its registry. Safe on any thread.
void SetLogger(std::shared_ptr<spdlog::logger> logger);

// Writes one line, as it is, at the level "info" or "warning".
void LogInfo(std::string_view line);
void LogWarning(std::string_view line);

}  // namespace lode
