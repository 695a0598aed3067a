// Data-parallel training on MPI. It is a target of its own, //train/mpi.
#pragma once

#include <functional>

#include "lode/train/replicas.h"

namespace lode {

// Starts MPI, calls `body` on every rank, and returns its exit code. If it throws or returns
// anything but 0 on one rank, that ends them all, with the exception's message. Call it once, from
// `main`. If the program has started MPI itself, it is left running.
int RunWithMpi(const std::function<int(Replicas&)>& body);

}  // namespace lode
