// Counts allocations. A test that links this has its `operator new` replaced.
#pragma once

#include <functional>

namespace lode::testing {

// Whether `action` takes any memory, from the system or from the pool, on any thread.
bool Allocates(const std::function<void()>& action);

}  // namespace lode::testing
