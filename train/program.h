// What the `main` of a training program needs. It defines flags, so it is a target of its own,
// //train:program, and lode.h leaves it out.
//
//   int main(int argc, char** argv) { return lode::RunProgram(argc, argv, "What it does.", Run); }
//
// The flags are --threads, --seed, --epochs, --model, --resume, --log_dir, --check_finite and
// --precision.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/declare.h"
#include "absl/flags/flag.h"
#include "absl/status/statusor.h"
#include "lode/train/trainer.h"

// For `absl::GetFlag`: the seed suits `Parameters` too, and a program may load its model.
ABSL_DECLARE_FLAG(uint64_t, seed);
ABSL_DECLARE_FLAG(std::string, model);

namespace lode {

// Parses the flags, sets the thread count, goes to the directory where `bazel run` was typed, and
// calls `body`. Returns the exit code: 0; or, after printing the message of what was thrown or of a
// failure to write standard output, 1; or 130 after Ctrl-C.
int RunProgram(int argc, char** argv, const std::string& usage, const std::function<void()>& body);

// The same for a program that takes arguments besides its flags.
int RunProgram(int argc, char** argv, const std::string& usage,
               const std::function<void(const std::vector<std::string>& arguments)>& body);

// `options`, with what the flags say.
TrainOptions WithFlags(TrainOptions options);

// Gives `parameters` the precision of --precision, if that is set. It is for a model that is only
// run: `WithFlags` sees to one that is trained.
void SetPrecisionByFlag(const Parameters& parameters);

// Unless all is well, throws an `Error` with the status's message, which `RunProgram` prints as it
// ends the program.
void OrExit(const absl::Status& status);
template <class T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

// The value of a flag that must be given: `Required(FLAGS_train)`.
std::string Required(const absl::Flag<std::string>& flag);

}  // namespace lode
