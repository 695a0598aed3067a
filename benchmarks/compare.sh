#!/usr/bin/env bash
# Builds the benchmarks, and runs them and the rivals in turn: benchmarks/compare.sh --data=DIR
# With --help it lists the other options.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
(cd "$root" && bazel build //benchmarks:{workloads,streams,imports,exports} >&2)
exec python3 -B "$root/benchmarks/compare.py" --programs="$root/bazel-bin/benchmarks" "$@"
