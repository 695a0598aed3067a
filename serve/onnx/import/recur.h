// Recurrences over the first axis of some values.
#pragma once

#include "absl/functional/function_ref.h"
#include "lode/serve/onnx/import/scope.h"
#include "lode/serve/onnx/import/value.h"

namespace lode::internal::onnx_import {

// One step. It returns the next states, and then its outputs.
using Turn =
    absl::FunctionRef<Values(const Rows& rows, const Values& states, const Values& slices)>;

// Runs `turn` on each row of the sequences of `slices`. Returns the last states, with a row for
// each sequence, and then the outputs, with one for each step. A value of the graph around it gets
// its row for each sequence from `for_each`.
Values RecurOverRows(const Values& slices, const Values& states, bool reverse,
                     const std::function<Value(const Value&)>& for_each, Turn turn);

// Runs `turn` on each place of axis 0 of `inputs`, which is time or has a fixed size. Returns the
// last states, and then the outputs along a new axis 0. `like` is as in `Rows`.
Values Recur(const Tensor& like, const Values& inputs, const Values& states, bool reverse,
             Turn turn);

}  // namespace lode::internal::onnx_import
