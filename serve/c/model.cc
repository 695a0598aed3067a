// Loading a model, and running whole batches.
#include <algorithm>
#include <memory>
#include <optional>

#include "lode/data/internal/input.h"
#include "lode/framework/threads.h"
#include "lode/graph/file/function_file.h"
#include "lode/serve/c/boundary.h"

using lode::internal::At;
using lode::internal::Described;
using lode::internal::Given;
using lode::internal::Guarded;
using lode::internal::Require;

// NOLINTNEXTLINE(readability-identifier-naming)
struct lode_result {
  std::deque<Described> outputs;
};

namespace lode {
namespace {

// Not by `LoadFunction`: its `absl::Status` alone would bring in twenty libraries.
lode_model* Load(const internal::Location& source) {
  const ThreadLimit alone(1);
  auto model = std::make_unique<lode_model>();
  try {
    internal::Input input(source);
    model->function = internal::ReadFunction(input);
  } catch (const internal::FileError& error) {
    internal::Fail(source.name, error.cause);
  } catch (const Error& error) {
    internal::Fail(source.name, error.what());
  }
  for (const TensorSpec& spec : model->function.inputs()) model->inputs.emplace_back(spec);
  for (const TensorSpec& spec : model->function.outputs()) model->outputs.emplace_back(spec);
  return model.release();
}

}  // namespace
}  // namespace lode

lode_model* lode_model_load(const char* path) {
  return Guarded([&] { return lode::Load(lode::internal::Location::File(Given(path, "path"))); });
}

lode_model* lode_model_load_from_memory(const void* bytes, int64_t size) {
  return Guarded([&] { return lode::Load(lode::internal::BytesAt(bytes, size)); });
}

void lode_model_free(lode_model* model) { delete model; }

int64_t lode_model_inputs(const lode_model* model) {
  return Guarded([&] { return std::ssize(Given(model, "model")->inputs); });
}

int64_t lode_model_outputs(const lode_model* model) {
  return Guarded([&] { return std::ssize(Given(model, "model")->outputs); });
}

const lode_tensor* lode_model_input(const lode_model* model, int64_t index) {
  return Guarded([&] { return &At(Given(model, "model")->inputs, index).view; });
}

const lode_tensor* lode_model_output(const lode_model* model, int64_t index) {
  return Guarded([&] { return &At(Given(model, "model")->outputs, index).view; });
}

const char* lode_model_input_name(const lode_model* model, int64_t index) {
  return Guarded([&] { return At(Given(model, "model")->function.input_names(), index).c_str(); });
}

const char* lode_model_output_name(const lode_model* model, int64_t index) {
  return Guarded([&] { return At(Given(model, "model")->function.output_names(), index).c_str(); });
}

const char* lode_model_metadata(const lode_model* model, const char* key) {
  return Guarded([&] {
    const lode::Metadata& all = Given(model, "model")->function.metadata();
    const auto found = all.find(Given(key, "key"));
    Require(found != all.end(), key, "the model's metadata has no such key");
    return found->second.c_str();
  });
}

int lode_model_set_threads(lode_model* model, int count) {
  return Guarded([&] {
    Require(count >= 0, "count", count, " is negative");
    Given(model, "model")->threads = count;
    return 0;
  });
}

lode_result* lode_model_run(const lode_model* model, const lode_tensor* inputs, int64_t count) {
  return Guarded([&] {
    const lode::Function& function = Given(model, "model")->function;
    const std::vector<lode::TensorSpec>& specs = function.inputs();
    Require(count == std::ssize(specs), "count", "the model takes ", specs.size(),
            " inputs, but was given ", count);
    const int threads = model->threads;
    std::optional<lode::ThreadLimit> limit;
    if (threads > 0) limit.emplace(threads);
    std::vector<lode::Tensor> tensors(count);
    for (int64_t i = 0; i < count; ++i) {
      tensors[i] = lode::internal::Copied(Given(inputs, "inputs")[i], specs[i],
                                          "input " + std::to_string(i));
    }
    auto result = std::make_unique<lode_result>();
    for (const lode::Tensor& output : function.Call(tensors)) result->outputs.emplace_back(output);
    return result.release();
  });
}

const lode_tensor* lode_result_output(const lode_result* result, int64_t index) {
  return Guarded([&] { return &At(Given(result, "result")->outputs, index).view; });
}

void lode_result_free(lode_result* result) { delete result; }
