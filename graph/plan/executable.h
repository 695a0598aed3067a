// A plan with the programs that have been compiled from it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lode/framework/mutex.h"
#include "lode/graph/plan/routine.h"

namespace lode::internal {

// Each program is compiled when it is first asked for, and lives as long as this does. Any number
// of threads may share one.
class Executable {
 public:
  explicit Executable(Plan plan) : plan_(std::move(plan)) {}

  const Plan& plan() const { return plan_; }
  const Graph& graph() const { return plan_.graph; }

  // See `CompileForward` and `CompileBackward`. `forward` must be one of this plan's.
  const Program& Forward(const std::vector<bool>& wanted = {}) const;
  const Program& Backward(const Program& forward, const std::vector<int>& seeded) const;
  // See `Tile`; null if there is none.
  std::shared_ptr<const Executable> Tiled(Stage stage) const;

 private:
  const Plan plan_;
  mutable Mutex mutex_;
  mutable std::map<std::vector<bool>, Program> forward_;
  mutable std::map<std::pair<const Program*, std::vector<int>>, Program> backward_;
  mutable std::map<Stage, std::shared_ptr<const Executable>> tiled_;
};

}  // namespace lode::internal
