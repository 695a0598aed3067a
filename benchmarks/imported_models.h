// The public models that imports.cc and its peer stream. docs/performance.md says where they are.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lode::benchmarks {

// An ONNX file whose first input is a frame, and whose first output is the result.
struct Network {
  std::string file;
  std::map<std::string, std::vector<int64_t>> shapes;  // Of all inputs that are not constants.
  std::map<std::string, std::string> states = {};
  std::map<std::string, double> constants = {};
  std::map<std::string, int> time = {};
};

struct ImportedModel {
  const char* name;
  std::vector<Network> networks;  // A push goes through each.
};

inline constexpr int64_t kImportedPushes = 3000;
inline constexpr int64_t kWidestFrame = 576;

// A model of whole sequences is for Lode alone, and goes by the name of its streaming twin.
inline std::vector<ImportedModel> ImportedModels() {
  return {
      {"silero",
       {{"silero_vad.onnx",
         {{"input", {1, 576}}, {"state", {2, 1, 128}}},
         {{"state", "stateN"}},
         {{"sr", 16'000}}}}},
      {"dtln",
       {{"model_1.onnx",
         {{"input_2", {1, 1, 257}}, {"input_3", {1, 2, 128, 2}}},
         {{"input_3", "tf_op_layer_stack_2"}}},
        {"model_2.onnx",
         {{"input_4", {1, 1, 512}}, {"input_5", {1, 2, 128, 2}}},
         {{"input_5", "tf_op_layer_stack_5"}}}}},
      {"gtcrn",
       {{"gtcrn.onnx",
         {{"mix", {1, 257, 1, 2}},
          {"conv_cache", {2, 1, 16, 16, 33}},
          {"tra_cache", {2, 3, 1, 1, 16}},
          {"inter_cache", {2, 1, 33, 16}}},
         {{"conv_cache", "conv_cache_out"},
          {"tra_cache", "tra_cache_out"},
          {"inter_cache", "inter_cache_out"}}}}},
      {"firered",
       {{"fireredvad_stream_vad_with_cache.onnx",
         {{"feat", {1, 1, 80}}, {"caches_in", {8, 1, 128, 19}}},
         {{"caches_in", "caches_out"}}}}},
      {"firered/whole",
       {{"fireredvad_stream_vad.onnx", {{"feat", {1, 1, 80}}}, {}, {}, {{"feat", 1}}}}},
  };
}

}  // namespace lode::benchmarks
