// Where the time goes, by op.
#pragma once

#include <atomic>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <vector>

namespace lode {

// While it lives, times every kernel call in the process, those inside recurrences included. Times
// on different threads add up. Throws if another profile is alive.
class Profile {
 public:
  // The totals of one op.
  struct Row {
    std::string_view op;
    int64_t forward_calls = 0;
    int64_t backward_calls = 0;
    double forward_seconds = 0;
    double backward_seconds = 0;
  };

  Profile();
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  // The totals so far, the most costly first.
  std::vector<Row> rows() const;
};

// Prints the rows as a table.
std::ostream& operator<<(std::ostream& out, const Profile& profile);

namespace internal {

// Times its own lifetime, if a profile is alive.
class ProfiledCall {
 public:
  ProfiledCall(std::string_view op, bool backward) : op_(op), backward_(backward) {
    if (active.load(std::memory_order_relaxed)) start_ = Now();
  }
  ~ProfiledCall() {
    if (start_ >= 0) Finish();
  }
  ProfiledCall(const ProfiledCall&) = delete;
  ProfiledCall& operator=(const ProfiledCall&) = delete;

  static std::atomic<bool> active;

 private:
  static double Now();
  void Finish() const;

  std::string_view op_;
  bool backward_;
  double start_ = -1;
};

}  // namespace internal
}  // namespace lode
