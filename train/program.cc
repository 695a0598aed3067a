#include "lode/train/program.h"

#include <cstdio>
#include <exception>
#include <iostream>

#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/types/optional.h"
#include "lode/data/file.h"
#include "lode/framework/threads.h"
#include "lode/train/internal/status_error.h"

ABSL_FLAG(int, threads, 0, "Threads to use; 0 is one for each core. Results do not depend on it.");
ABSL_FLAG(uint64_t, seed, 1, "Decides the initial weights, the order of batches, and dropout.");
ABSL_FLAG(absl::optional<int64_t>, epochs, absl::nullopt,
          "Passes over the training data, in place of the program's own choice.");
ABSL_FLAG(std::string, model, "", "The model file. Training keeps a checkpoint beside it.");
ABSL_FLAG(bool, resume, false, "Carry on from the checkpoint beside --model, if there is one.");
ABSL_FLAG(std::string, log_dir, "", "A folder for metrics.csv and curves.svg.");
ABSL_FLAG(bool, check_finite, false, "Stop at the first op that makes a NaN or an infinity. Slow.");
ABSL_FLAG(absl::optional<lode::Precision>, precision, absl::nullopt,
          "Of the model's products: float32, bfloat16 or int8. By default a new model has float32, "
          "and a saved one keeps its own.");

namespace lode {

using internal::Text;

int RunProgram(int argc, char** argv, const std::string& usage, const std::function<void()>& body) {
  return RunProgram(argc, argv, usage, [&](const std::vector<std::string>& arguments) {
    if (!arguments.empty()) throw Error("unexpected argument \"" + arguments[0] + "\"; try --help");
    body();
  });
}

int RunProgram(int argc, char** argv, const std::string& usage,
               const std::function<void(const std::vector<std::string>& arguments)>& body) {
  absl::SetProgramUsageMessage(usage);
  absl::FlagsUsageConfig config;
  config.contains_help_flags = [](absl::string_view file) {
    return !absl::StrContains(file, "absl/flags/");
  };
  absl::SetFlagsUsageConfig(config);
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);

  absl::Status status;
  try {
    EnterLaunchDirectory();
    SetThreadCount(absl::GetFlag(FLAGS_threads));
    body({arguments.begin() + 1, arguments.end()});
    if (!std::cout.flush() || std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Error("cannot write to standard output");
    }
    return 0;
  } catch (const internal::StatusError& failure) {
    status = failure.status();
  } catch (const std::exception& failure) {
    status = absl::UnknownError(failure.what());
  }
  const std::string program = arguments[0];
  std::cerr << Text(program.substr(program.rfind('/') + 1), ": ", status.message(), '\n');
  return absl::IsCancelled(status) ? 130 : 1;
}

TrainOptions WithFlags(TrainOptions options) {
  options.epochs = absl::GetFlag(FLAGS_epochs).value_or(options.epochs);
  options.seed = absl::GetFlag(FLAGS_seed);
  if (std::string model = absl::GetFlag(FLAGS_model); !model.empty()) options.model = model;
  if (std::string folder = absl::GetFlag(FLAGS_log_dir); !folder.empty()) options.log_dir = folder;
  options.resume |= absl::GetFlag(FLAGS_resume);
  options.check_finite |= absl::GetFlag(FLAGS_check_finite);
  if (const auto precision = absl::GetFlag(FLAGS_precision)) options.precision = *precision;
  return options;
}

void SetPrecisionByFlag(const Parameters& parameters) {
  if (const auto precision = absl::GetFlag(FLAGS_precision)) parameters.SetPrecision(*precision);
}

void OrExit(const absl::Status& status) { internal::ThrowIfFailed(status); }

std::string Required(const absl::Flag<std::string>& flag) {
  std::string value = absl::GetFlag(flag);
  if (value.empty()) {
    throw Error(Text("--", absl::GetFlagReflectionHandle(flag).Name(), " is needed; try --help"));
  }
  return value;
}

}  // namespace lode
