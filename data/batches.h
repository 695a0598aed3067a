// Cutting a data set into batches.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/error.h"

namespace lode {

// How `MakeBatches` cuts.
struct BatchOptions {
  // The most examples in a batch. 0 means 32 or, if there is a token budget, any number.
  int64_t batch_size = 0;
  // The most that a batch's lengths add up to; 0 is no limit. A longer example is a batch alone.
  int64_t max_tokens = 0;
  bool shuffle = true;
  // Puts examples of like length together, which makes a recurrence's steps fuller. When shuffling
  // it sorts pools of 50 batches and then shuffles the batches, so they still differ by epoch.
  bool bucket = false;
  uint64_t seed = 0;
  int64_t epoch = 0;
};

// One epoch's batches, as indices into `lengths`; each index appears once. It is a pure function of
// its arguments, so the epoch and a batch's number are all that a resumed run needs.
std::vector<std::vector<int64_t>> MakeBatches(absl::Span<const int64_t> lengths,
                                              const BatchOptions& options = {});

// The size of each example.
template <class Example>
std::vector<int64_t> LengthsOf(const std::vector<Example>& examples) {
  std::vector<int64_t> lengths(examples.size());
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = std::ssize(examples[i]);
  return lengths;
}

// Copies of a batch's examples: `Ragged<int64_t>(Pick(sentences, batch))`.
template <class Example>
std::vector<Example> Pick(const std::vector<Example>& examples, absl::Span<const int64_t> batch) {
  std::vector<Example> picked;
  picked.reserve(batch.size());
  for (const int64_t index : batch) {
    internal::Require(index >= 0 && index < std::ssize(examples), "Pick", "there is no example ",
                      index, " among ", examples.size());
    picked.push_back(examples[index]);
  }
  return picked;
}

}  // namespace lode
