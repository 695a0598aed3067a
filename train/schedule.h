// How the learning rate changes over a run.
#pragma once

#include <cstdint>
#include <functional>

namespace lode {

// The factor on the learning rate at update `step`, from 0, of `steps` in all:
// `adam.SetLearningRate(3e-3 * cosine(step, steps))`.
using Schedule = std::function<double(int64_t step, int64_t steps)>;

// The shape of `schedule::OneCycle`. The defaults are PyTorch's.
struct OneCycleOptions {
  double rise = 0.3;  // The share of the run that comes before the peak.
  double start = 1.0 / 25;
  double end = 1.0 / 25 / 1e4;
};

namespace schedule {

// Always 1.
Schedule Constant();
// Half a cosine wave, from 1 at the first update down to `floor` after the last.
Schedule Cosine(double floor = 0);
// Rises in a line to 1 over `steps` updates; `then` has the rest of the run.
Schedule WarmUp(int64_t steps, Schedule then = Constant());
// Rises to 1 and falls again, along cosines (Smith and Topin 2019). Momentum is left alone.
Schedule OneCycle(const OneCycleOptions& options = {});

}  // namespace schedule

// Which way a score improves.
enum class Better : uint8_t { kHigher, kLower };

// Follows a score from epoch to epoch, for keeping the best model and for stopping early.
class BestScore {
 public:
  explicit BestScore(Better better = Better::kHigher) : better_(better) {}

  // Takes the next score. True if it is the first, or beats all before it; NaN beats nothing.
  bool Observe(double score);

  // The best score, and how many have come since.
  double best() const { return best_; }
  int64_t stale() const { return stale_; }

 private:
  Better better_;
  bool any_ = false;
  double best_ = 0;
  int64_t stale_ = 0;
};

// When `Plateau` cuts the rate, and by how much.
struct PlateauOptions {
  double factor = 0.5;
  int64_t patience = 2;  // Scores without a new best that are let pass before each cut.
  double floor = 0;      // The least that all the cuts together come to.
};

// Cuts the learning rate whenever a score has stopped improving.
class Plateau {
 public:
  explicit Plateau(Better better, const PlateauOptions& options = {});

  // Takes the next score.
  void Observe(double score);
  // The factor on the learning rate now; 1 at first.
  double factor() const { return factor_; }

 private:
  PlateauOptions options_;
  BestScore best_;
  double factor_ = 1;
};

}  // namespace lode
