// One tensor in NumPy's .npy format.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lode/framework/tensor.h"

namespace lode {

// Writes the bytes that `numpy.save` would, as `WriteFile` does. The format has no place for a LoD.
absl::Status SaveNpy(const std::string& path, const Tensor& tensor);

// Reads an array in either byte order, and in C or Fortran order. Float16 becomes float32; narrower
// integers and booleans become int64. The file is not trusted, and pickles are never run.
absl::StatusOr<Tensor> LoadNpy(const std::string& path);

}  // namespace lode
