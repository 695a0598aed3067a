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

// The last two passes, which make a routine ready to run.
Routine Ready(const Graph& graph, const Program& program, const Routine& calls, bool has_window) {
  Routine routine = FormChains(graph, program, calls);
  routine.hosts = PlaceBuffers(graph, program, routine, has_window);
  return routine;
}

}  // namespace

const Program& Executable::Forward(const std::vector<bool>& wanted) const {
  return Remembered(mutex_, forward_, wanted, [&] {
    Program program = CompileForward(plan_, wanted);
    program.forward = Ready(graph(), program, program.calls, /*has_window=*/false);
    return program;
  });
}

const Program& Executable::Backward(const Program& forward, const std::vector<int>& seeded) const {
  return Remembered(mutex_, backward_, {&forward, seeded}, [&] {
    Program program = CompileBackward(plan_, seeded, forward);
    for (Routine* routine : {&program.replay, &program.backward, &program.deferred})
      *routine = Ready(graph(), program, *routine, /*has_window=*/true);
    program.backward.is_backward = true;
    return program;
  });
}

std::shared_ptr<const Executable> Executable::Tiled(Stage stage) const {
  return Remembered(mutex_, tiled_, stage, [&] {
    std::optional<Plan> tiled = Tile(plan_, stage);
    return tiled ? std::make_shared<const Executable>(*std::move(tiled)) : nullptr;
  });
}

}  // namespace lode::internal
