#include "lode/framework/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <utility>

#include "lode/framework/mutex.h"

namespace lode {
namespace {

internal::Mutex logger_mutex;
std::shared_ptr<spdlog::logger> chosen_logger;

void Log(spdlog::level::level_enum level, std::string_view line) {
  std::unique_lock lock(logger_mutex);
  if (!chosen_logger) {
    chosen_logger =
        std::make_shared<spdlog::logger>("lode", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    chosen_logger->set_pattern("%H:%M:%S %L %v");
  }
  const std::shared_ptr<spdlog::logger> logger = chosen_logger;
  lock.unlock();
  const internal::DelayFork sink_has_a_lock;
  logger->log(level, spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace

void SetLogger(std::shared_ptr<spdlog::logger> logger) {
  const std::lock_guard lock(logger_mutex);
  chosen_logger = std::move(logger);
}

void LogInfo(std::string_view line) { Log(spdlog::level::info, line); }

void LogWarning(std::string_view line) { Log(spdlog::level::warn, line); }

}  // namespace lode
