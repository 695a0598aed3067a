#include "lode/train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "lode/framework/log.h"

namespace lode {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr int64_t kSmoothedSteps = 50;
constexpr int kWidestBar = 30;

bool HasTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int Columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A line that wrapped could not be redrawn, so the bar gives way first and then the figures.
std::string BarLine(const std::string& label, double share, const std::string& figures) {
  const int room = Columns() - 1;
  const int width =
      std::min(kWidestBar, room - static_cast<int>(label.size() + figures.size()) - 3);
  std::string bar;
  if (width >= 5) {
    const auto full = static_cast<int>(share * width);
    bar = '[' + std::string(full, '=') + std::string(width - full, ' ') + "] ";
  }
  return (label + bar + figures).substr(0, room);
}

}  // namespace

double internal::Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string internal::Duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

ProgressBar::ProgressBar(int64_t steps, const ProgressOptions& options)
    : steps_(std::max<int64_t>(steps, 1)),
      options_(options),
      terminal_(HasTerminal()),
      started_(internal::Now()),
      shown_(started_) {}

ProgressBar::~ProgressBar() { Erase(); }

void ProgressBar::Advance(double loss, int64_t tokens) {
  ++taken_;
  tokens_ += tokens;
  loss_ += (loss - loss_) / static_cast<double>(std::min(taken_, kSmoothedSteps));
  const double now = internal::Now();
  const bool due =
      terminal_ ? !drawn_ || now - shown_ >= kRedrawSeconds : now - shown_ >= options_.log_seconds;
  if (!due) return;
  shown_ = now;

  const int64_t done = std::clamp<int64_t>(options_.done + taken_, 0, steps_);
  const double share = static_cast<double>(done) / static_cast<double>(steps_);
  const double elapsed = std::max(now - started_, 1e-9);
  const double left = elapsed / static_cast<double>(taken_) * static_cast<double>(steps_ - done);
  const std::string label = label_.empty() ? "" : label_ + "  ";
  const std::string figures =
      absl::StrFormat("%d%%  loss %.4f  %.0f tokens/s  %s left", static_cast<int>(100 * share),
                      loss_, static_cast<double>(tokens_) / elapsed, internal::Duration(left));
  if (!terminal_) return LogInfo(label + figures);
  absl::FPrintF(stderr, "\r%s\x1b[K", BarLine(label, share, figures));
  drawn_ = true;
}

void ProgressBar::Log(std::string_view line) {
  Erase();
  LogInfo(line);
  shown_ = internal::Now();
}

void ProgressBar::Erase() {
  if (drawn_) absl::FPrintF(stderr, "\r\x1b[K");
  drawn_ = false;
}

}  // namespace lode
