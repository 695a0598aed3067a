// Loading a model, and running whole batches.
#include <algorithm>
#include <memory>
#include <optional>

#include "lode/data/internal/input.h"
#include "lode/framework/threads.h"
#include "lode/graph/file/function_file.h"
#include "lode/serve/c/boundary.h"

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
Function Load(const char* path) {
  const ThreadLimit alone(1);
  try {
    internal::Input input(internal::Location::File(path));
    return internal::ReadFunction(input);
  } catch (const internal::FileError& error) {
    internal::Fail(path, error.cause);
  } catch (const Error& error) {
    internal::Fail(path, error.what());
  }
}

template <class T>
absl::Span<const T> Array(const T* first, int64_t count, std::string_view name) {
  return {count > 0 ? Given(first, name) : first, static_cast<size_t>(count)};
}

// The function checks the rest.
Tensor Copied(const lode_tensor& x, const TensorSpec& spec, const std::string& name) {
  Require(x.dtype == static_cast<int64_t>(spec.dtype) && x.rank == spec.shape.rank() &&
              x.levels == spec.levels,
          name, "it must be ", spec, ", but has dtype number ", x.dtype, ", rank ", x.rank, " and ",
          x.levels, " levels");
  std::vector<std::vector<int64_t>> lengths(x.levels);
  const int64_t* next = x.lengths;
  int64_t count = x.sequences;
  for (std::vector<int64_t>& level : lengths) {
    Require(count >= 0, name, "it cannot have ", count, " sequences");
    const absl::Span<const int64_t> own = Array(next, count, "lengths");
    level.assign(own.begin(), own.end());
    next += count;
    count = LoD::FromLengths({level}).rows();
  }
  const Shape shape(Array(x.shape, x.rank, "shape"));
  const int64_t size = internal::CheckedElements(shape);
  const Tensor values = internal::WithElement(spec.dtype, [&]<class T>() {
    return Tensor::From<T>(Array(static_cast<const T*>(x.data), size, "data"), shape);
  });
  return values.WithLoD(LoD::FromLengths(lengths));
}

const lode_tensor* At(const std::deque<Described>& all, int64_t index) {
  Require(index >= 0 && index < std::ssize(all), "index", index, " is not below ", all.size());
  return &all[index].view;
}

}  // namespace
}  // namespace lode

lode_model* lode_model_load(const char* path) {
  return Guarded([&] {
    auto model = std::make_unique<lode_model>();
    model->function = lode::Load(Given(path, "path"));
    for (const lode::TensorSpec& spec : model->function.inputs()) model->inputs.emplace_back(spec);
    for (const lode::TensorSpec& spec : model->function.outputs())
      model->outputs.emplace_back(spec);
    return model.release();
  });
}

void lode_model_free(lode_model* model) { delete model; }

int64_t lode_model_inputs(const lode_model* model) {
  return Guarded([&] { return std::ssize(Given(model, "model")->inputs); });
}

int64_t lode_model_outputs(const lode_model* model) {
  return Guarded([&] { return std::ssize(Given(model, "model")->outputs); });
}

const lode_tensor* lode_model_input(const lode_model* model, int64_t index) {
  return Guarded([&] { return lode::At(Given(model, "model")->inputs, index); });
}

const lode_tensor* lode_model_output(const lode_model* model, int64_t index) {
  return Guarded([&] { return lode::At(Given(model, "model")->outputs, index); });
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
      tensors[i] = lode::Copied(Given(inputs, "inputs")[i], specs[i], "input " + std::to_string(i));
    }
    auto result = std::make_unique<lode_result>();
    for (const lode::Tensor& output : function.Call(tensors)) result->outputs.emplace_back(output);
    return result.release();
  });
}

const lode_tensor* lode_result_output(const lode_result* result, int64_t index) {
  return Guarded([&] { return lode::At(Given(result, "result")->outputs, index); });
}

void lode_result_free(lode_result* result) { delete result; }
