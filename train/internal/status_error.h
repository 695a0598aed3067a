// A status on its way to a function that returns or prints it.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "lode/framework/error.h"

namespace lode::internal {

// Whoever else catches it sees an `Error` with the same message.
class StatusError : public Error {
 public:
  explicit StatusError(absl::Status status)
      : Error(std::string(status.message())), status_(std::move(status)) {}

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

inline void ThrowIfFailed(const absl::Status& status) {
  if (!status.ok()) throw StatusError(status);
}

}  // namespace lode::internal
