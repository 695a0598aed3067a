// The tagger's command line.
#pragma once

#include "lode/train/replicas.h"

namespace lode::tagger {

// Runs `train`, `eval`, `tag` or `score`, and returns the exit code. The replicas share training.
int Main(int argc, char** argv, Replicas& replicas);

}  // namespace lode::tagger
