// Data-parallel training: several processes, each with a copy of the model and a share of each
// batch.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "lode/autograd/gradients.h"
#include "lode/graph/parameters.h"

namespace lode {

// The processes of one training run. This class itself is a process alone, for which each call does
// next to nothing, so one loop serves both cases; `RunWithMpi` in lode/train/mpi/mpi.h gives the
// real thing. Every rank must make the same calls in the same order, from one thread.
class Replicas {
 public:
  virtual ~Replicas() = default;

  // This process's number, from 0, and how many there are.
  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }

  // This rank's part of `batch`, which holds indices into `lengths`, in the same order. The parts
  // are disjoint and about equal in tokens; one may be empty. Nothing is sent.
  std::vector<int64_t> Share(absl::Span<const int64_t> batch,
                             absl::Span<const int64_t> lengths) const;

  // Gives every rank the values that rank 0 has.
  void Synchronize(const Parameters& parameters);

  // Replaces the parameters' gradients with their mean over the ranks, each counting by its
  // `weight`: the tokens that its loss was the mean of. A missing gradient counts as zeros. Every
  // rank gets the same bits. Other gradients stay as they are, and no longer count in the norm.
  // Statistics, such as running means, are replaced with their mean in the same way.
  virtual void Average(const Parameters& /*parameters*/, Gradients& /*gradients*/,
                       double /*weight*/) {}

  // The sums, over the ranks, of equally many numbers.
  virtual std::vector<double> Sum(std::vector<double> values) { return values; }

  // The bytes that rank 0 passed.
  virtual std::string Broadcast(std::string bytes) { return bytes; }

  // The bytes that each rank passed, on rank 0; the others may get none.
  virtual std::vector<std::string> Gather(std::string bytes) { return {std::move(bytes)}; }

  // How much this rank has put into `Average` so far.
  virtual int64_t gradient_bytes() const { return 0; }
};

}  // namespace lode
