#include "lode/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "lode/framework/error.h"

namespace lode {

using internal::Require;

namespace {

// Where half a cosine wave of this length stands at `position`. It stays at `to` afterwards.
double Wave(double from, double to, double position, double length) {
  if (position >= length) return to;
  return to + (from - to) * (1 + std::cos(std::numbers::pi * position / length)) / 2;
}

void RequireShare(std::string_view who, std::string_view name, double value) {
  Require(value >= 0 && value <= 1, who, name, " must be between 0 and 1, not ", value);
}

}  // namespace

Schedule schedule::Constant() {
  return [](int64_t /*step*/, int64_t /*steps*/) { return 1.0; };
}

Schedule schedule::Cosine(double floor) {
  RequireShare("Cosine", "the floor", floor);
  return [floor](int64_t step, int64_t steps) {
    return Wave(1, floor, static_cast<double>(step), static_cast<double>(steps));
  };
}

Schedule schedule::WarmUp(int64_t steps, Schedule then) {
  Require(steps >= 0, "WarmUp", "the number of steps, ", steps, ", is negative");
  Require(then != nullptr, "WarmUp", "the schedule that follows is empty");
  return [rise = steps, then = std::move(then)](int64_t step, int64_t all) {
    if (step >= rise) return then(step - rise, all - rise);
    return static_cast<double>(step + 1) / static_cast<double>(rise);
  };
}

Schedule schedule::OneCycle(const OneCycleOptions& options) {
  RequireShare("OneCycle", "rise", options.rise);
  RequireShare("OneCycle", "start", options.start);
  RequireShare("OneCycle", "end", options.end);
  return [options](int64_t step, int64_t steps) {
    const auto now = static_cast<double>(step);
    const double peak = std::max(options.rise * static_cast<double>(steps) - 1, 0.0);
    if (now <= peak) return Wave(options.start, 1, now, peak);
    return Wave(1, options.end, now - peak, static_cast<double>(steps - 1) - peak);
  };
}

bool BestScore::Observe(double score) {
  const bool beats = better_ == Better::kHigher ? score > best_ : score < best_;
  if (any_ && !beats && !(std::isnan(best_) && !std::isnan(score))) {
    ++stale_;
    return false;
  }
  any_ = true;
  best_ = score;
  stale_ = 0;
  return true;
}

Plateau::Plateau(Better better, const PlateauOptions& options) : options_(options), best_(better) {
  RequireShare("Plateau", "factor", options.factor);
  RequireShare("Plateau", "floor", options.floor);
  Require(options.patience >= 0, "Plateau", "the patience ", options.patience, " is negative");
}

void Plateau::Observe(double score) {
  if (!best_.Observe(score) && best_.stale() % (options_.patience + 1) == 0) {
    factor_ = std::max(factor_ * options_.factor, options_.floor);
  }
}

}  // namespace lode
