#include "lode/framework/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <utility>

namespace lode {
namespace {

std::mutex mutex;
std::shared_ptr<spdlog::logger> chosen;

void Log(spdlog::level::level_enum level, std::string_view line) {
  std::unique_lock lock(mutex);
  if (!chosen) {
    chosen =
        std::make_shared<spdlog::logger>("lode", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    chosen->set_pattern("%H:%M:%S %L %v");
  }
  const std::shared_ptr<spdlog::logger> logger = chosen;
  lock.unlock();
  logger->log(level, spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace

void SetLogger(std::shared_ptr<spdlog::logger> logger) {
  const std::lock_guard lock(mutex);
  chosen = std::move(logger);
}

void LogInfo(std::string_view line) { Log(spdlog::level::info, line); }

void LogWarning(std::string_view line) { Log(spdlog::level::warn, line); }

}  // namespace lode
