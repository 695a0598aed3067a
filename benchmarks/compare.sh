#!/usr/bin/env bash
# Builds the benchmark, and runs it and PyTorch in turn: benchmarks/compare.sh --data=DIR
# With --help it lists the other options.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
(cd "$root" && bazel build //benchmarks:workloads >&2)
exec python3 "$root/benchmarks/compare.py" --lode="$root/bazel-bin/benchmarks/workloads" "$@"
