// What tests of files share.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lode/data/file.h"
#include "tests/testing.h"

namespace lode::testing {

// A path in the test's own temporary folder.
inline std::string TempPath(const std::string& name) { return ::testing::TempDir() + name; }

// The path of a temporary file that holds `bytes`.
inline std::string FileWith(std::string_view bytes, const std::string& name = "input") {
  const absl::Status status = WriteFile(TempPath(name), bytes);
  EXPECT_TRUE(status.ok()) << status;
  return TempPath(name);
}

// `status` is an error with each of `parts` in its message.
inline ::testing::AssertionResult Refused(const absl::Status& status,
                                          const std::vector<std::string>& parts) {
  if (status.ok()) return ::testing::AssertionFailure() << "it was accepted";
  return Throws([&] { throw Error(std::string(status.message())); }, parts);
}

template <class T>
::testing::AssertionResult Refused(const absl::StatusOr<T>& result,
                                   const std::vector<std::string>& parts) {
  return Refused(result.status(), parts);
}

// `action` logs each of `parts`; with none, it logs no warning.
inline ::testing::AssertionResult Logs(const std::function<void()>& action,
                                       const std::vector<std::string>& parts) {
  ::testing::internal::CaptureStderr();
  action();
  const std::string log = ::testing::internal::GetCapturedStderr();
  if (parts.empty() && log.find(" W ") != std::string::npos) {
    return ::testing::AssertionFailure() << log;
  }
  return Refused(absl::UnknownError(log), parts);
}

}  // namespace lode::testing

// EXPECT_REFUSED(LoadTensors(path), "model.safetensors", "cut short");
#define EXPECT_REFUSED(expression, ...) \
  EXPECT_TRUE(::lode::testing::Refused(expression, {__VA_ARGS__}))
#define EXPECT_LOGS(statement, ...) \
  EXPECT_TRUE(::lode::testing::Logs([&] { statement; }, {__VA_ARGS__}))
#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())
