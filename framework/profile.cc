#include "lode/framework/profile.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <ostream>
#include <string>

#include "absl/strings/str_format.h"
#include "lode/framework/error.h"
#include "lode/framework/mutex.h"
#include "lode/framework/op.h"

namespace lode {
namespace {

internal::Mutex totals_mutex;
std::vector<Profile::Row> totals;

double Seconds(const Profile::Row& row) { return row.forward_seconds + row.backward_seconds; }

}  // namespace

std::atomic<bool> internal::ProfiledCall::active = false;

Profile::Profile() {
  const size_t ops = RegisteredOps().size();
  const std::lock_guard lock(totals_mutex);
  totals.reserve(ops);  // A call is added from a destructor, which must not run out of memory.
  internal::Require(!internal::ProfiledCall::active.exchange(true), "Profile",
                    "another profile is alive");
  totals.clear();
}

Profile::~Profile() { internal::ProfiledCall::active = false; }

std::vector<Profile::Row> Profile::rows() const {
  const std::lock_guard lock(totals_mutex);
  std::vector<Row> rows = totals;
  std::ranges::sort(rows, std::greater(), Seconds);
  return rows;
}

std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  const std::vector<Profile::Row> rows = profile.rows();
  double total = 0;
  for (const Profile::Row& row : rows) total += Seconds(row);
  out << absl::StrFormat("%-20s %6s %12s %10s %12s %10s\n", "op", "share", "forward ms", "calls",
                         "backward ms", "calls");
  for (const Profile::Row& row : rows) {
    out << absl::StrFormat("%-20s %5.1f%% %12.3f %10d %12.3f %10d\n", std::string(row.op),
                           total > 0 ? 100 * Seconds(row) / total : 0, 1e3 * row.forward_seconds,
                           row.forward_calls, 1e3 * row.backward_seconds, row.backward_calls);
  }
  return out;
}

double internal::ProfiledCall::Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void internal::ProfiledCall::Finish() const {
  const double seconds = Now() - start_;
  const std::lock_guard lock(totals_mutex);
  auto row = std::ranges::find(totals, op_, &Profile::Row::op);
  if (row == totals.end()) row = totals.insert(row, {op_});
  ++(backward_ ? row->backward_calls : row->forward_calls);
  (backward_ ? row->backward_seconds : row->forward_seconds) += seconds;
}

}  // namespace lode
