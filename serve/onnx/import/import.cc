// From a whole ONNX graph to a function: of one frame at a time, or of whole sequences.
#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "lode/graph/compiled.h"
#include "lode/lode.h"
#include "lode/serve/onnx.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/recur.h"
#include "lode/serve/onnx/import/signature.h"

namespace lode::internal::onnx_import {
namespace {

constexpr int64_t kFirstOpset = 9;
constexpr int64_t kLastOpset = 21;

// The axes of a row of the function: all but that of time.
std::vector<Axes> AxesOfRow(int rank, int time_axis) {
  std::vector<Axes> groups;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != time_axis) groups.push_back({axis});
  }
  return groups;
}

Value ZerosFor(const Source& state) { return Value::Of(Tensor::Zeros(state.dims, state.dtype)); }

Value RowsFor(const Source& input, const Tensor& rows) {
  return Value{.has_rows = true}.With(rows, input.dims, AxesFrom(0, std::ssize(input.dims)));
}

// Thrown when a state that was taken to stay zero does not.
struct Moves {};

class Importer {
 public:
  Importer(File& file, const OnnxOptions& options)
      : file_(file), options_(options), signature_(file.graph(), options) {
    // A counter that whole frames leave at zero, such as the phase of a stride, is a constant. That
    // is tried first, since shapes may follow from it.
    for (const Source& state : signature_.states) {
      if (state.dtype == DType::kInt64) still_.insert(state.name);
    }
  }

  Function Run() {
    while (true) {
      try {
        return Trace();
      } catch (const Moves&) {
        continue;
      }
    }
  }

 private:
  Function Trace() {
    const auto is_wide = [](const Source& x) { return x.dtype == DType::kFloat64; };
    const auto is_narrow = [](const Source& x) { return x.dtype == DType::kFloat32; };
    const bool wide = std::ranges::any_of(signature_.inputs, is_wide) &&
                      std::ranges::none_of(signature_.inputs, is_narrow);
    Import import(file_, wide ? DType::kFloat64 : DType::kFloat32);
    std::vector<Tensor> examples;
    std::vector<std::string> names;
    for (const Source& input : signature_.inputs) {
      Shape shape = input.dims;
      if (input.time_axis >= 0) shape = shape.Without(input.time_axis);
      const bool has_sequences = options_.time.empty() || input.time_axis >= 0;
      examples.push_back(
          Access::Zeros({shape.Inserting(0, 0), input.dtype, EmptyLoD(has_sequences ? 1 : 0)}));
      names.push_back(input.name);
    }
    const auto code = [&](const std::vector<Tensor>& inputs) {
      return options_.time.empty() ? FrameByFrame(import, inputs) : Whole(import, inputs);
    };
    const std::shared_ptr<Compiled> compiled = TraceModel(import.parameters(), code, examples);
    // A graph may hand an input on under the same name.
    std::vector<std::string> output_names = signature_.outputs;
    for (std::string& name : output_names)
      name += std::ranges::count(names, name) > 0 ? "_out" : "";
    compiled->Rename(std::move(names), std::move(output_names));
    for (const onnx::StringStringEntryProto& entry : file_.model().metadata_props()) {
      if (!entry.key().starts_with("lode.")) compiled->metadata[entry.key()] = entry.value();
    }
    return Compiled::Handle(compiled);
  }

  Scope Open(Import& import, const Tensor& like) const {
    Scope scope(import, file_.graph(), {like});
    for (const auto& [name, dtype, dims, axis, length, declared] : signature_.constants) {
      const double value = options_.constants.at(name);
      Require(IsFloat(dtype) || (value == std::trunc(value) && std::abs(value) < 0x1p63),
              "constants", Quoted(name), " holds whole numbers, not ", value);
      scope.Bind(name, Value::Of(Tensor::Full(dims, value, dtype)));
    }
    for (const Source& state : signature_.states) scope.Bind(state.name, ZerosFor(state));
    return scope;
  }

  static Value Result(const Scope& scope, const Item& item, const std::string& name) {
    try {
      // The last rows of a sequence stay a sequence, which may be shorter.
      const auto* value = std::get_if<Value>(&item);
      const Value x = value != nullptr && value->time ? *value : scope.ValueFor(item);
      return x.time ? AsSequence(x) : WithRows(x, scope.like());
    } catch (const Error& error) {
      Fail(Text("the output ", Quoted(name)), error.what());
    }
  }

  std::vector<Tensor> FrameByFrame(Import& import, const std::vector<Tensor>& inputs) {
    Values frames;
    for (size_t i = 0; i < inputs.size(); ++i)
      frames.push_back(RowsFor(signature_.inputs[i], inputs[i]));
    std::vector<Source> kept = signature_.states;
    std::erase_if(kept, [&](const Source& state) { return still_.contains(state.name); });
    Values starts(kept.size());
    std::ranges::transform(kept, starts.begin(), ZerosFor);
    std::vector<std::string> wanted;
    wanted.reserve(kept.size() + signature_.outputs.size());
    for (const Source& state : kept) wanted.push_back(options_.states.at(state.name));
    wanted.insert(wanted.end(), signature_.outputs.begin(), signature_.outputs.end());

    const auto turn = [&](const Rows& rows, const Values& states, const Values& now) {
      Scope scope = Open(import, rows.like);
      for (size_t i = 0; i < now.size(); ++i) scope.Bind(signature_.inputs[i].name, now[i]);
      for (size_t i = 0; i < kept.size(); ++i) scope.Bind(kept[i].name, states[i]);
      RequireStill(scope);
      const Items items = scope.Run(wanted);
      import.RequireNoneRefused();
      Values results;
      for (size_t i = 0; i < items.size(); ++i) {
        results.push_back(Result(scope, items[i], wanted[i]));
        if (i >= kept.size()) continue;
        Require(results[i].dims == kept[i].dims && results[i].dtype() == kept[i].dtype, "states",
                Quoted(kept[i].name), " is ", kept[i].dtype, ' ', Shape(kept[i].dims), ", but ",
                Quoted(wanted[i]), " is ", results[i].dtype(), ' ', Shape(results[i].dims));
      }
      return results;
    };
    const Values results = RecurOverRows(frames, starts, /*reverse=*/false, nullptr, turn);
    std::vector<Tensor> outputs;
    for (size_t i = kept.size(); i < results.size(); ++i) outputs.push_back(results[i].Plain());
    return outputs;
  }

  void RequireStill(Scope& scope) {
    const auto moves = [&](const std::string& name) {
      const Value* next = KnownIn(scope.Find(options_.states.at(name)));
      return next == nullptr || next->Uniform() != 0.0 ||
             next->dims != KnownIn(scope.Find(name))->dims;
    };
    std::vector<std::string> names;
    names.reserve(still_.size());
    for (const std::string& name : still_) names.push_back(options_.states.at(name));
    scope.Run(names);
    if (std::erase_if(still_, moves) > 0) throw Moves();
  }

  std::vector<Tensor> Whole(Import& import, const std::vector<Tensor>& inputs) const {
    const auto first =
        std::ranges::find_if(signature_.inputs, [](const Source& x) { return x.time_axis >= 0; });
    Scope scope = Open(import, SequenceLengths(inputs[first - signature_.inputs.begin()]));
    std::map<std::string, Length> lengths;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Source& source = signature_.inputs[i];
      Value x = RowsFor(source, inputs[i]);
      if (source.time_axis >= 0) {
        const auto [length, is_new] =
            lengths.try_emplace(source.length, Length{inputs[i], source.declared});
        x.time = {source.time_axis, Size(length->second)};
        if (is_new) length->second.seen = {{x.time->rows, inputs[i]}};
      }
      scope.Bind(source.name, x);
    }
    const Items items = scope.Run(signature_.outputs);
    import.RequireNoneRefused();
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < items.size(); ++i) {
      const Value y = Result(scope, items[i], signature_.outputs[i]);
      outputs.push_back(y.Stored(AxesOfRow(y.rank(), y.time ? y.time->axis : -1)));
    }
    return outputs;
  }

  File& file_;
  const OnnxOptions& options_;
  const Signature signature_;
  std::set<std::string> still_;  // The states that are taken to stay zero.
};

absl::StatusOr<Function> ImportFrom(const Location& source, const OnnxOptions& options) {
  Function function;
  const absl::Status status = Guard(source.name, [&] {
    File file(source);
    Needs(file.opset() >= kFirstOpset && file.opset() <= kLastOpset, "it has opset ", file.opset(),
          ", and Lode reads ", kFirstOpset, " to ", kLastOpset,
          "; export it again, or use onnx.version_converter");
    function = Importer(file, options).Run();
  });
  if (!status.ok()) return status;
  return function;
}

}  // namespace
}  // namespace lode::internal::onnx_import

namespace lode {

absl::StatusOr<Function> LoadOnnx(const std::string& path, const OnnxOptions& options) {
  return internal::onnx_import::ImportFrom(internal::Location::File(path), options);
}

absl::StatusOr<Function> ParseOnnx(std::string_view bytes, const OnnxOptions& options) {
  return internal::onnx_import::ImportFrom(internal::Location::Memory(bytes), options);
}

}  // namespace lode
