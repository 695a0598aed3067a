// Making the next batch while this one is trained on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "lode/framework/error.h"

namespace lode {
namespace internal {

// One job at a time on a TBB worker or, if none has begun it by then, inside `Wait`.
class Background {
 public:
  Background() = default;
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  void Start(std::function<void()> job);
  // Rethrows what the job threw.
  void Wait();

 private:
  struct Job;
  std::shared_ptr<Job> job_;
};

}  // namespace internal

// Gives `make(0)`, `make(1)`, ... in order, each made on another thread while the one before is in
// use. `make` runs with no tape, and must draw any random numbers from a `Random` of its own.
template <class Item>
class Prefetch {
 public:
  Prefetch(int64_t count, std::function<Item(int64_t)> make)
      : count_(count), make_(std::move(make)) {
    Start();
  }

  // The next item, or the exception that making it threw. Throws after `count` calls.
  Item Next() {
    internal::Require(taken_ < count_, "Prefetch", "all ", count_, " items have been taken");
    ++taken_;
    try {
      background_.Wait();
    } catch (...) {
      Start();
      throw;
    }
    const std::unique_ptr<Item> item = std::move(next_);
    Start();
    return std::move(*item);
  }

 private:
  void Start() {
    if (taken_ >= count_) return;
    background_.Start([this, i = taken_] { next_ = std::make_unique<Item>(make_(i)); });
  }

  int64_t count_;
  int64_t taken_ = 0;
  std::function<Item(int64_t)> make_;
  std::unique_ptr<Item> next_;
  internal::Background background_;  // Last, so that its job ends before the rest is gone.
};

}  // namespace lode
