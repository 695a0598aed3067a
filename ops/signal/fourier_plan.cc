#include "lode/ops/signal/fourier_plan.h"

#include <algorithm>

#include "lode/framework/allowance.h"
#include "lode/framework/mutex.h"

namespace lode::internal {
namespace {

// Each eager call has an op of its own, so the latest plans are kept for the next.
template <class T>
std::shared_ptr<const FourierPlan<T>> SharedPlan(int64_t size) {
  constexpr size_t kKept = 8;
  static Mutex mutex;
  static std::vector<std::shared_ptr<const FourierPlan<T>>> latest;
  std::unique_lock lock(mutex);
  for (const auto& plan : latest) {
    if (plan->fourier.size == size) return plan;
  }
  lock.unlock();
  auto plan = std::make_shared<const FourierPlan<T>>(size);
  lock.lock();
  latest.insert(latest.begin(), plan);
  latest.resize(std::min(latest.size(), kKept));
  return plan;
}

}  // namespace

template <class T>
FourierPlan<T>::FourierPlan(int64_t size)
    : fourier(size), inverse(2 * (size / 2 + 1), 2 / static_cast<T>(size)) {
  // The first term, and the last of an even size, are real, and are their own mirror images.
  for (const int64_t term : {int64_t{0}, size % 2 == 0 ? size / 2 : 0}) {
    inverse[2 * term] = 1 / static_cast<T>(size);
    inverse[2 * term + 1] = 0;
  }
}

void FourierPlans::Check(const Rule& rule, int64_t size) {
  rule.Require(size > 0 && size <= kLargestFrame, "needs a size from 1 to ", kLargestFrame,
               ", not ", size);
  constexpr int64_t kForPoint = 40;  // In the usual plans of both dtypes.
  if (rule.tracing()) Spend(kForPoint * size, "a spectrum of ", size);
}

template <class T>
const FourierPlan<T>& FourierPlans::For(int64_t size) const {
  auto& lazy = std::get<Lazy<T>>(*both_);
  std::call_once(lazy.once, [&] { lazy.plan = SharedPlan<T>(size); });
  return *lazy.plan;
}
template const FourierPlan<float>& FourierPlans::For(int64_t size) const;
template const FourierPlan<double>& FourierPlans::For(int64_t size) const;

}  // namespace lode::internal
