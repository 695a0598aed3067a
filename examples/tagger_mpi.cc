// The tagger, trained by several processes: mpirun -n 2 bazel-bin/examples/tagger_mpi train ...
#include "examples/tagger_commands.h"
#include "lode/train/mpi/mpi.h"

int main(int argc, char** argv) {
  return lode::RunWithMpi(
      [&](lode::Replicas& replicas) { return lode::tagger::Main(argc, argv, replicas); });
}
