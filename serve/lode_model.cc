// The command lode-model: looks into a saved function, runs it, quantises it, or takes it
// from or to ONNX.
#include <exception>
#include <iostream>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "lode/data/file.h"
#include "lode/data/internal/input.h"
#include "lode/data/npy.h"
#include "lode/graph/function.h"
#include "lode/nn/quantize.h"
#include "lode/ops/cast.h"
#include "lode/serve/onnx.h"

namespace lode {
namespace {

using internal::Require;
using Paths = absl::Span<const std::string>;

constexpr std::string_view kUsage = R"(Works on a model that Function::Save wrote.

  lode-model show MODEL                  its inputs, outputs, weights and ops. For an ONNX
                                         file, the flags that an import needs
  lode-model run MODEL INPUT.npy... OUTPUT.npy...
                                         one sequence; a file for each input, then for the
                                         first outputs
  lode-model quantize MODEL OUTPUT       the same model in int8, in a smaller file
  lode-model onnx MODEL OUTPUT.onnx      for other runtimes
      --stream                           with inputs and outputs for the state
  lode-model import MODEL.onnx OUTPUT    each row is one call of the graph, unless --time is given
      --time=INPUT=AXIS,...              the inputs that are whole sequences
      --shapes=INPUT=1x576,...           for the sizes that the file leaves open
      --states=INPUT=OUTPUT,...          what one call hands to the next
      --constants=INPUT=NUMBER,...       the inputs that never change
      --outputs=OUTPUT,...               the outputs to keep; by default all but the states
)";

// The arguments, apart from the flags among them.
struct CommandLine {
  explicit CommandLine(Paths all) {
    for (const std::string& argument : all) {
      const std::pair<std::string, std::string> flag =
          absl::StrSplit(argument, absl::MaxSplits('=', 1));
      if (!argument.starts_with("--")) {
        arguments.push_back(argument);
        continue;
      }
      std::vector<std::string>& items = flags[flag.first];
      for (const absl::string_view item : absl::StrSplit(flag.second, ',', absl::SkipEmpty()))
        items.emplace_back(item);
    }
  }

  // The items of a flag, which then counts as understood.
  std::vector<std::string> Take(const std::string& name) {
    const auto flag = flags.extract(name);
    Require(flag.empty() || !flag.mapped().empty(), name, "write it as ", name, "=VALUE");
    return flag.empty() ? std::vector<std::string>() : flag.mapped();
  }

  // The items NAME=VALUE of a flag. `parse` tells whether a value is as `form` says.
  template <class T, class Parse>
  std::map<std::string, T> TakePairs(const std::string& name, std::string_view form, Parse parse) {
    std::map<std::string, T> pairs;
    for (const std::string& item : Take(name)) {
      const size_t at = item.rfind('=');
      T value = {};
      Require(at != std::string::npos && parse(item.substr(at + 1), &value), name, '"', item,
              "\" is not of the form ", form);
      Require(pairs.emplace(item.substr(0, at), value).second, name, item.substr(0, at),
              " is given twice");
    }
    return pairs;
  }

  void RequireNoOtherFlag() const {
    if (!flags.empty()) internal::Fail(flags.begin()->first, "this command has no such flag");
  }

  std::vector<std::string> arguments;
  std::map<std::string, std::vector<std::string>> flags;
};

bool ParseShape(const std::string& text, Shape* shape) {
  std::vector<int64_t> sizes;
  for (const absl::string_view size : absl::StrSplit(text, 'x')) {
    if (!text.empty() && !absl::SimpleAtoi(size, &sizes.emplace_back())) return false;
  }
  *shape = sizes;
  return true;
}

OnnxOptions TakeImportFlags(CommandLine& line) {
  const auto name = [](const std::string& text, std::string* to) { return !(*to = text).empty(); };
  const auto axis = [](const std::string& text, int* to) { return absl::SimpleAtoi(text, to); };
  return {line.TakePairs<Shape>("--shapes", "INPUT=1x576", ParseShape),
          line.TakePairs<std::string>("--states", "INPUT=OUTPUT", name),
          line.TakePairs<double>("--constants", "INPUT=NUMBER", absl::SimpleAtod),
          line.TakePairs<int>("--time", "INPUT=AXIS", axis), line.Take("--outputs")};
}

void Check(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <class T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

void Show(const Function& model) {
  const auto show = [](const char* kind, const std::vector<TensorSpec>& specs, Paths names) {
    for (size_t i = 0; i < specs.size(); ++i) {
      const bool named = names[i] != internal::Text(kind, i);
      std::cout << kind << ' ' << i << (named ? " " + internal::Quoted(names[i]) : "") << ": "
                << specs[i] << '\n';
    }
  };
  show("input", model.inputs(), model.input_names());
  show("output", model.outputs(), model.output_names());
  int64_t weights = 0;
  std::set<Precision> precisions;
  for (const Parameter& parameter : model.parameters().All()) {
    weights += parameter.shape().elements();
    if (parameter.precision() != Precision::kFloat32) precisions.insert(parameter.precision());
  }
  std::cout << "weights: " << weights << '\n';
  for (const Precision precision : precisions) std::cout << "precision: " << precision << '\n';
  for (const auto& [key, value] : model.metadata()) {
    const bool brief = value.size() <= 80 && value.find('\n') == std::string::npos;
    std::cout << "metadata " << key << ": "
              << (brief ? value : internal::Text(value.size(), " bytes")) << '\n';
  }
  std::cout << '\n' << model.Explain();
}

void ShowFile(const std::string& path) {
  const absl::StatusOr<Function> model = LoadFunction(path);
  if (model.ok()) return Show(*model);
  const absl::StatusOr<std::string> text = DescribeOnnx(path);
  if (!text.ok()) Check(absl::EndsWithIgnoreCase(path, ".onnx") ? text.status() : model.status());
  std::cout << *text;
}

Tensor ReadInput(const std::string& path, const TensorSpec& spec) {
  Require(spec.levels < 2, path, "the model takes nested sequences, which .npy cannot hold");
  Tensor x = Checked(LoadNpy(path));
  // NumPy's floats are float64 unless they are told otherwise.
  if (x.dtype() != DType::kInt64 && spec.dtype != DType::kInt64) x = Cast(x, spec.dtype);
  return spec.levels == 0 || x.rank() == 0 ? x : x.WithLoD(LoD::FromLengths({{x.dim(0)}}));
}

void Run(const Function& model, Paths paths) {
  const size_t count = model.inputs().size();
  Require(paths.size() > count && paths.size() <= count + model.outputs().size(), "run",
          "the model has ", count, " inputs and ", model.outputs().size(), " outputs, but ",
          paths.size(), " files are named after it");
  std::vector<Tensor> inputs(count);
  for (size_t i = 0; i < count; ++i) inputs[i] = ReadInput(paths[i], model.inputs()[i]);
  const std::vector<Tensor> outputs = model.Call(inputs);
  for (size_t i = count; i < paths.size(); ++i) Check(SaveNpy(paths[i], outputs[i - count]));
}

int Main(CommandLine line) {
  const Paths arguments = line.arguments;
  const bool asks_for_help = line.flags.erase("--help") > 0;
  const std::string command = asks_for_help ? "-h" : arguments.empty() ? "" : arguments[0];
  const OnnxOptions importing = command == "import" ? TakeImportFlags(line) : OnnxOptions();
  const bool stream = command == "onnx" && line.flags.contains("--stream");
  if (stream)
    Require(line.flags.extract("--stream").mapped().empty(), "--stream", "it takes no value");
  line.RequireNoOtherFlag();
  const auto model = [&] { return Checked(LoadFunction(arguments[1])); };
  if (command == "show" && arguments.size() == 2) {
    ShowFile(arguments[1]);
  } else if (command == "import" && arguments.size() == 3) {
    Check(Checked(LoadOnnx(arguments[1], importing)).Save(arguments[2]));
  } else if (command == "run" && arguments.size() > 2) {
    Run(model(), arguments.subspan(2));
  } else if (command == "quantize" && arguments.size() == 3) {
    const Function small = model();
    Quantize(small);
    Check(small.Save(arguments[2]));
  } else if (command == "onnx" && arguments.size() == 3) {
    Check(SaveOnnx(model(), arguments[2], {.stream = stream}));
  } else if (command == "-h") {
    std::cout << kUsage;
  } else {
    std::cerr << kUsage;
    return 2;
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  try {
    lode::EnterLaunchDirectory();
    return lode::Main(lode::CommandLine(std::vector<std::string>(argv + 1, argv + argc)));
  } catch (const std::exception& error) {
    std::cerr << "lode-model: " << error.what() << '\n';
    return 1;
  }
}
