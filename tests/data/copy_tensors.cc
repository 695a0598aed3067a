// Loads a tensor file and saves it again, for exchange.py.

#include <iostream>
#include <string>

#include "lode/data/npy.h"
#include "lode/data/safetensors.h"

namespace {

absl::Status Copy(const std::string& from, const std::string& to) {
  if (from.ends_with(".npy")) {
    const absl::StatusOr<lode::Tensor> tensor = lode::LoadNpy(from);
    return tensor.ok() ? lode::SaveNpy(to, *tensor) : tensor.status();
  }
  const absl::StatusOr<lode::TensorMap> tensors = lode::LoadTensors(from);
  return tensors.ok() ? lode::SaveTensors(to, *tensors) : tensors.status();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? Copy(argv[1], argv[2])
                                        : absl::InvalidArgumentError("usage: copy_tensors FROM TO");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
