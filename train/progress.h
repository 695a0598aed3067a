// Showing how training is going.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lode {

// Where a `ProgressBar` starts, and how often it logs.
struct ProgressOptions {
  int64_t done = 0;         // Steps that an earlier run took.
  double log_seconds = 10;  // Between lines, when there is no terminal.
};

// If standard error is a terminal, one line that is redrawn with the recent loss, tokens a second
// and the time left. Otherwise the same figures go to the log now and then.
class ProgressBar {
 public:
  // For a run of `steps` steps.
  explicit ProgressBar(int64_t steps, const ProgressOptions& options = {});
  // Takes the bar off the screen.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // The text before the bar, such as "epoch 2/8".
  void SetLabel(std::string_view label) { label_ = label; }
  // Counts one more step.
  void Advance(double loss, int64_t tokens);
  // Logs a line without the bar getting in its way.
  void Log(std::string_view line);

 private:
  void Erase();

  int64_t steps_;
  ProgressOptions options_;
  bool terminal_;
  bool drawn_ = false;
  std::string label_;
  int64_t taken_ = 0;
  int64_t tokens_ = 0;
  double loss_ = 0;
  double started_;
  double shown_;
};

namespace internal {

// Seconds on a clock that never goes back.
double Now();

// "0:07", "12:30" or "1:02:03".
std::string Duration(double seconds);

}  // namespace internal
}  // namespace lode
