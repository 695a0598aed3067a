// The tagger, in one process. tagger_model.cc has the model, and tagger_commands.cc its training.
#include "examples/tagger_commands.h"

int main(int argc, char** argv) {
  lode::Replicas alone;
  return lode::tagger::Main(argc, argv, alone);
}
