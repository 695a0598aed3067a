// Running a program as its user would.
#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string>

#include "tests/data/files.h"

namespace lode::testing {

// A file's bytes; none if it cannot be read.
inline std::string Bytes(const std::string& path) { return ReadFile(path).value_or(""); }

struct Outcome {
  int code;  // As a shell gives it: 128 and up for a signal.
  std::string out;
  std::string err;
};

// A shell command, one at a time, in which $T is the test's temporary folder.
class Process {
 public:
  explicit Process(const std::string& command) {
    std::string script = "T='" + TempPath(".") + "'; exec >$T/stdout 2>$T/stderr; " + command;
    std::array<std::string, 2> shell = {"sh", "-c"};
    const std::array<char*, 4> arguments = {shell[0].data(), shell[1].data(), script.data()};
    EXPECT_EQ(posix_spawnp(&id_, "sh", nullptr, nullptr, arguments.data(), environ), 0);
  }

  pid_t id() const { return id_; }

  // Waits until `path` exists or the command has ended.
  void AwaitFile(const std::string& path) const {
    siginfo_t ended = {};
    while (access(path.c_str(), F_OK) != 0 && ended.si_pid == 0) {
      usleep(500);
      waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
  }

  Outcome Wait() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
            Bytes(TempPath("stdout")), Bytes(TempPath("stderr"))};
  }

 private:
  pid_t id_ = 0;
};

// The standard output of a command that must succeed.
inline std::string Output(const std::string& command) {
  const Outcome outcome = Process(command).Wait();
  EXPECT_EQ(outcome.code, 0) << command << '\n' << outcome.out << outcome.err;
  return outcome.out;
}

// The command fails, without a signal, and says each of `parts`.
inline ::testing::AssertionResult Fails(const std::string& command,
                                        const std::vector<std::string>& parts) {
  const Outcome outcome = Process(command).Wait();
  if (outcome.code != 1) {
    return ::testing::AssertionFailure() << "exit code " << outcome.code << ": " << outcome.err;
  }
  return Refused(absl::UnknownError(outcome.err), parts);
}

}  // namespace lode::testing
