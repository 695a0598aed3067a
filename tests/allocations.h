// Counts allocations, and makes them fail. A test that links this has its `operator new` replaced.
#pragma once

#include <cstdint>
#include <functional>

namespace lode::testing {

// Whether `action` takes any memory, from the system or from the pool, on any thread.
bool Allocates(const std::function<void()>& action);

// Runs `action`, of whose calls to `operator new` the one numbered `fatal`, from 0, fails. False if
// there were not that many.
bool WithFailedAllocation(int64_t fatal, const std::function<void()>& action);

}  // namespace lode::testing
