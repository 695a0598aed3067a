// A function, or a step function, as what a stream runs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "lode/rnn/step.h"
#include "lode/rnn/stream/controls.h"
#include "lode/rnn/stream/streamed.h"

namespace lode::internal {

// A streamed graph with its weights as they are now and what follows from its statics, and the
// digests of the model's.
struct LiveModel {
  // These throw in the name of `who` if the model cannot stream, or if its weights are symbols.
  // `statics` are for so many sources, each of which users know as a `unit`.
  static LiveModel Of(const Function& function, absl::Span<const Tensor> statics, int64_t sources,
                      std::string_view unit, std::string_view who);
  static LiveModel Of(const TensorType& frames,
                      const std::function<void(Step&, const Tensor&)>& function,
                      std::string_view who);

  std::shared_ptr<const Streamed> streamed;
  Frame weights;
  std::function<Identity()> identify;  // It reads all the weights.
  int64_t sources = 1;
  Controls controls = {};
};

// The memory that streams may take. A small file can name a huge window, so the weights decide.
int64_t UsualMaxBytes(const Frame& weights, int64_t streams);

}  // namespace lode::internal
