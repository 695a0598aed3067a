// What a run must share with the run whose checkpoint it resumes from.
#pragma once

#include <string>

#include "absl/types/span.h"
#include "lode/train/trainer.h"

namespace lode::internal {

// Those settings, by the names that a refusal gives them. With no score, `score_name` is empty.
// The run has `steps` updates.
Metadata RunSettings(const TrainOptions& options, const Optimizer& optimizer,
                     absl::Span<const int64_t> lengths, const std::string& score_name,
                     Better better, int64_t steps);

// Refuses a checkpoint's settings unless they are the run's `own`. Call it under `Guard`.
void RequireSameSettings(const Metadata& kept, const Metadata& own);

}  // namespace lode::internal
