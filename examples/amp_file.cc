#include "examples/amp_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

namespace lode {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLongestHistory = 1 << 20;

void Check(bool condition, const std::string& message) {
  if (!condition) throw Error(message);
}

// A value as a message shows it. Printing a list would recurse as deeply as the file nests it.
std::string Shown(const Json& value) {
  return value.is_structured() ? value.type_name() : value.dump().substr(0, 60);
}

int64_t Size(const Json& value, const std::string& name) {
  Check(
      value.is_number() && value >= 1 && value <= kLongestHistory && value == value.get<int64_t>(),
      name + " is " + Shown(value) + ", but must be a whole number from 1 to 1048576");
  return value;
}

int64_t SizeAt(const Json& object, const std::string& key) { return Size(object.at(key), key); }

// A setting is one value for all layers, or a list of one for each.
Json OfLayer(const Json& setting, size_t layer) {
  return setting.is_array() ? setting.at(layer) : setting;
}

std::function<Tensor(const Tensor&)> Activation(const Json& setting) {
  const Json& name = setting.is_object() ? setting.at("type") : setting;
  if (name == "Tanh") return Tanh;
  if (name == "ReLU") return Relu;
  if (name == "Sigmoid") return Sigmoid;
  if (name == "SiLU") return Silu;
  Check(name == "LeakyReLU", "the activation " + Shown(name) + " is not supported");
  const double slope = setting.is_object() ? setting.value("negative_slope", 0.01) : 0.01;
  return [slope](const Tensor& x) { return LeakyRelu(x, slope); };
}

bool IsOff(const Json& feature) {
  if (feature.is_array()) return std::ranges::all_of(feature, IsOff);
  if (feature.is_object()) return !feature.value("active", true);
  return feature.is_null() || feature == false || feature == "none";
}

// Refuses a feature that is not `read`, unless it is off or has its value in `neutral`.
void CheckFeatures(const Json& object, const std::set<std::string>& read, const Json& neutral) {
  for (const auto& [key, value] : object.items()) {
    Check(read.contains(key) || (neutral.contains(key) ? neutral[key] == value : IsOff(value)),
          "this setting of \"" + key + "\" is not supported");
  }
}

StackShape ParseStack(const Json& json) {
  StackShape shape = {SizeAt(json, "input_size"), SizeAt(json, "channels")};
  CheckFeatures(json,
                {"activation", "channels", "dilations", "gated", "head", "head_bias", "head_size",
                 "input_size", "kernel_size", "kernel_sizes", "slimmable"},
                {{"bottleneck", shape.channels},
                 {"condition_size", 1},
                 {"groups_input", 1},
                 {"groups_input_mixin", 1},
                 {"layer1x1", {{"active", true}, {"groups", 1}}}});
  const Json& sizes = json.at(json.contains("kernel_sizes") ? "kernel_sizes" : "kernel_size");
  for (const Json& dilation : json.at("dilations")) {
    const size_t i = shape.layers.size();
    shape.layers.push_back({Size(OfLayer(sizes, i), "a kernel size"), Size(dilation, "a dilation"),
                            Activation(OfLayer(json.at("activation"), i))});
  }
  Check(!shape.layers.empty(), "there are no dilations");
  shape.gated = !json.contains("gating_mode") && json.value("gated", false);
  const Json head = json.value("head", Json());
  if (head.is_null()) {
    shape.head_outputs = SizeAt(json, "head_size");
    shape.head_size = 1;
    shape.head_bias = json.at("head_bias");
  } else {
    CheckFeatures(head, {"bias", "kernel_size", "out_channels"}, {{"head_dilation", 1}});
    shape.head_outputs = SizeAt(head, "out_channels");
    shape.head_size = SizeAt(head, "kernel_size");
    shape.head_bias = head.at("bias");
  }
  return shape;
}

std::vector<StackShape> ParseStacks(const Json& config) {
  CheckFeatures(config, {"head_scale", "layers"}, {{"in_channels", 1}});
  std::vector<StackShape> shapes;
  for (const Json& json : config.at("layers")) {
    const StackShape shape = ParseStack(json);
    Check(shapes.empty() ? shape.inputs == 1
                         : shape.inputs == shapes.back().channels &&
                               shape.channels == shapes.back().head_outputs,
          "the sizes of layer array " + std::to_string(shapes.size()) + " do not fit its input");
    shapes.push_back(shape);
  }
  Check(!shapes.empty() && shapes.back().head_outputs == 1, "the model must give one channel");
  return shapes;
}

// Counted before anything is allocated, and in floats, which cannot overflow.
double WeightCount(const std::vector<StackShape>& shapes) {
  double count = 1;  // The scale comes last.
  for (const StackShape& shape : shapes) {
    const double width = shape.channels;
    count +=
        width * shape.inputs + (width * shape.head_size + shape.head_bias) * shape.head_outputs;
    for (const StackShape::Layer& layer : shape.layers) {
      count += (shape.gated ? 2 : 1) * width * (width * layer.size + 2) + width * (width + 1);
    }
  }
  return count;
}

// The order of the weights, and the meaning of settings, may differ in other versions.
void CheckVersion(const Json& file) {
  const Json version = file.value("version", Json());
  const std::string text = version.is_string() ? version.get<std::string>() : "";
  Check(text.starts_with("0.5.") || text.starts_with("0.6.") || text.starts_with("0.7."),
        "the version is " + Shown(version) + ", but only 0.5.x to 0.7.x are supported");
}

// The last model of a container, which is the largest. Either of them may give the sample rate.
Json LargestIn(const Json& container) {
  const Json& models = container.at("config").at("submodels");
  Json model = models.at(models.size() - 1).at("model");
  CheckVersion(model);
  const Json rate = container.value("sample_rate", Json());
  if (model["sample_rate"].is_null()) model["sample_rate"] = rate;
  Check(rate.is_null() || rate == model["sample_rate"], "the container's sample_rate is " +
                                                            Shown(rate) + ", but its model's is " +
                                                            Shown(model["sample_rate"]));
  return model;
}

Amp Parse(const std::string& text) {
  Json file = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    Check(depth < 32, "the JSON is nested too deeply");
    return true;
  });
  CheckVersion(file);
  if (file.at("architecture") == "SlimmableContainer") file = LargestIn(file);
  Check(file.at("architecture") == "WaveNet",
        "the architecture is " + Shown(file["architecture"]) + ", but only WaveNet is supported");
  const std::vector<StackShape> shapes = ParseStacks(file.at("config"));
  const std::vector<float> weights = file.at("weights");
  Check(weights.size() == WeightCount(shapes),
        "there are " + std::to_string(weights.size()) + " weights, but the layers need " +
            std::to_string(std::llround(std::min(WeightCount(shapes), 1e18))));
  Check(std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); }),
        "a weight is too large for float32");

  const Parameters parameters;
  const WaveNet model(parameters, shapes, weights.back());
  Check(model.history() <= kLongestHistory, "the model looks back more than 1048576 samples");
  const float* next = weights.data();
  for (const Parameter& parameter : parameters.All()) {
    const size_t count = parameter.shape().elements();
    parameter.Assign(Tensor::From<float>({next, count}, parameter.shape()));
    next += count;
  }
  // Files from before the rate was recorded were made at 48 kHz.
  const Json rate = file.value("sample_rate", Json());
  file["config"]["head_scale"] = weights.back();
  file.erase("weights");
  file.erase("metadata");
  return {parameters, model, rate.is_null() ? 48'000 : Size(rate, "sample_rate"), file.dump()};
}

}  // namespace

absl::StatusOr<Amp> ReadAmp(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return text.status();
  try {
    return Parse(*text);
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(path + ": " + error.what());
  }
}

Amp NewAmp(int64_t sample_rate, uint64_t seed) {
  const auto stack = [](int inputs, int channels, int outputs) {
    return Json{{"input_size", inputs},
                {"condition_size", 1},
                {"channels", channels},
                {"kernel_size", 3},
                {"dilations", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512}},
                {"activation", "Tanh"},
                {"gated", false},
                {"head_size", outputs},
                {"head_bias", outputs == 1}};
  };
  constexpr double kScale = 0.02;
  const Json config = {
      {"layers", {stack(1, 16, 8), stack(16, 8, 1)}}, {"head", nullptr}, {"head_scale", kScale}};
  const Json file = {{"version", "0.5.4"},
                     {"architecture", "WaveNet"},
                     {"config", config},
                     {"sample_rate", sample_rate}};
  const Parameters parameters({.seed = seed});
  return {parameters, WaveNet(parameters, ParseStacks(config), kScale), sample_rate, file.dump()};
}

absl::Status WriteAmp(const std::string& path, const Amp& amp) {
  Json file = Json::parse(amp.description);
  for (const Parameter& parameter : amp.parameters.All()) {
    const Tensor values = parameter;
    for (const float weight : values.data<float>()) file["weights"].push_back(weight);
  }
  file["weights"].push_back(file["config"]["head_scale"]);
  return WriteFile(path, file.dump());
}

}  // namespace lode
