#!/usr/bin/env bash
# Runs tests under AddressSanitizer with UBSan, then under ThreadSanitizer.
#
#   tools/sanitize.sh [asan|tsan] [TARGET...]    by default, both on every test
set -euo pipefail
cd "$(dirname "$0")/.."

configs=(asan tsan)
if [[ ${1:-} == [at]san ]]; then
  configs=("$1")
  shift
fi

failed=0
for config in "${configs[@]}"; do
  bazel test --config="$config" --build_tests_only --keep_going -- "${@:-//...}" || failed=1
done
exit "$failed"
