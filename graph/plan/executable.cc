#include "lode/graph/plan/executable.h"

#include <optional>

namespace lode::internal {
namespace {

template <class Map, class Make>
const auto& Remembered(Mutex& mutex, Map& map, const typename Map::key_type& key,
                       const Make& make) {
  const std::lock_guard lock(mutex);
  const auto known = map.find(key);
  return (known != map.end() ? known : map.emplace(key, make()).first)->second;
}

}  // namespace

const Program& Executable::Forward(const std::vector<bool>& wanted) const {
  return Remembered(mutex_, forward_, wanted, [&] { return CompileForward(plan_, wanted); });
}

const Program& Executable::Backward(const Program& forward, const std::vector<int>& seeded) const {
  return Remembered(mutex_, backward_, {&forward, seeded},
                    [&] { return CompileBackward(plan_, seeded, forward); });
}

std::shared_ptr<const Executable> Executable::Tiled(Stage stage) const {
  return Remembered(mutex_, tiled_, stage, [&] {
    std::optional<Plan> tiled = Tile(plan_, stage);
    return tiled ? std::make_shared<const Executable>(*std::move(tiled)) : nullptr;
  });
}

}  // namespace lode::internal
