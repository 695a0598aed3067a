#!/usr/bin/env bash
# Exports whole models and single ops, and checks that ONNX Runtime gives Lode's values to 1e-4. It
# needs micromamba.
#
#   tests/serve/onnx_runtime.sh [BAZEL_FLAG...]
set -euo pipefail

cd "$(dirname "$0")/../.."
prefix=$(tools/onnx_runtime.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bazel run "$@" //tests/serve:write_exports -- "$work"
"$prefix/bin/python" tests/serve/onnx_runtime.py "$work"
